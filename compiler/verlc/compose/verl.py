"""A verl launch's config, in Hydra's order: command line, defaults lists, overrides, interpolation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from verlc.compose.apply import apply_override
from verlc.compose.defaults import Layer
from verlc.compose.draft import Draft, report_shape
from verlc.compose.groups import choose_layers, split_off_groups
from verlc.compose.hydra_keys import check_hydra_word, is_hydra_word
from verlc.compose.interpolate import KeyPath, ResolutionError, dotted
from verlc.compose.primary import extend_search_path, primary_from_flags, search_from_document
from verlc.compose.search import ConfigFile, SearchPath, UnreadableError, user_config
from verlc.compose.stock import Stock, best_engine, placed, stock_for_engine, stock_of
from verlc.compose.tree import Editor, ShapeError, copied, leaves, raw_at
from verlc.compose.words import Parsed, parse_words
from verlc.config import Config, Origin, flatten
from verlc.diagnostics import Rule
from verlc.read.flags import Flag, read_command_line
from verlc.read.overrides import Override
from verlc.source import Position
from verlc.suggest import closest_key
from verlc.unknown import placeholder

SWEEP_WITHOUT_MULTIRUN = Rule("sweep-without-multirun", "error", "A value is a sweep, which needs `--multirun`.")
MISSPELT_FILE_KEY = Rule("misspelt-file-key", "warning", "A YAML file adds a key that is nearly a stock key.")


def compose_verl(draft: Draft) -> Config | None:
    composed = compose_files(draft)
    if composed is None:
        return None
    stock, words = composed
    for parsed in words:
        apply_override(draft, parsed, stock)
    return draft.finish(draft.resolve())


def compose_files(draft: Draft) -> tuple[Stock, list[Parsed]] | None:
    """Fill the draft's tree from config files. Gives the defaults beneath it, and the words that are left to apply."""
    line = read_command_line(draft.launch.words)
    for diagnostic in line.diagnostics:
        draft.reading.diagnostics.append(diagnostic)
        draft.doubtful.update(diagnostic.keys)
    words = parse_words(draft, line.overrides)
    try:
        return _compose_files(draft, line.flags, words)
    except UnreadableError:
        return None


def _compose_files(draft: Draft, flags: Mapping[str, Flag], words: list[Parsed]) -> tuple[Stock, list[Parsed]] | None:
    search = SearchPath(draft)
    document = user_config(draft, "", draft.launch.document) if draft.launch.document else None
    primary: ConfigFile | None
    if document and "defaults" in document.data:
        search_from_document(draft, search, flags)
        primary, document = document, None
    elif (primary := primary_from_flags(draft, search, flags)) is None:
        return None
    extend_search_path(draft, search, primary, words)
    words = _settle_sweeps(draft, words, _is_multirun(flags, primary, words))
    for parsed in filter(is_hydra_word, words):
        check_hydra_word(draft, parsed)
    groups, values = split_off_groups(draft, search, [parsed for parsed in words if not is_hydra_word(parsed)])
    implied = _engine_of(draft, document) if document and "--config-name" not in flags else []
    layers = choose_layers(draft, search, primary, groups, implied)
    if layers is None:
        return None
    return _merge(draft, [*layers, Layer(document, "")] if document else layers), values


def _is_multirun(flags: Mapping[str, Flag], primary: ConfigFile, words: Sequence[Parsed]) -> bool:
    modes = [
        raw_at(primary.data, ("hydra", "mode")),
        *(p.override.value for p in words if p.override.key == "hydra.mode"),
    ]
    return "--multirun" in flags or modes[-1] == "MULTIRUN"


def _settle_sweeps(draft: Draft, words: Sequence[Parsed], multirun: bool) -> list[Parsed]:
    """Replace each sweep by its first value, or refuse it."""
    settled = []
    for word, override in words:
        key = override.key
        if override.sweep and not multirun:
            remedy = "pass one value, or add `--multirun`"
            if override.sweep == "commas":
                remedy = f"write a list as `{key}=[a,b]`, or text as `\"{key}='a,b'\"`"
            message = f"Hydra reads the value of `{key}` as a sweep over several runs"
            draft.report(SWEEP_WITHOUT_MULTIRUN, word.position, message, [key], remedy)
            continue
        if override.sweep and override.value is None:
            draft.doubtful.add(key)
            override = override._replace(value=placeholder("sweep"))
        elif override.sweep:
            draft.assume(f"of the sweep over `{key}`, only the first value is checked", word.position)
        settled.append(Parsed(word, override))
    return settled


def _engine_of(draft: Draft, document: ConfigFile) -> list[Override]:
    """A file without a defaults list cannot choose an engine, but its keys show which one it was written for."""
    data = dict(document.data)
    engine = best_engine(draft.profile, data, [path for path, _ in leaves(data)])
    return [Override("set", draft.profile.overlay("compose")["engine_group"], None, engine)]


def _merge(draft: Draft, layers: list[Layer]) -> Stock:
    own = [layer for layer in layers if layer.file.positions is not None]
    if not own and all(layer.file.name in draft.profile.facts("configs") for layer in layers):
        try:
            stock = stock_of(draft.profile, layers)
        except ShapeError:
            pass  # Two groups were placed on one key; the merge below says where.
        else:
            draft.tree.update(copied(stock.tree))
            return stock
    for layer in layers:
        try:
            Editor(draft.tree, draft.functions).merge(placed(layer.file.data, layer.package))
        except ShapeError as error:
            report_shape(draft, error, _position(layer, error.path), dotted(error.path))
            draft.partial = True
        except ResolutionError as error:
            draft.report(error.rule, None, f"merging the config files {error.message}", help=error.remedy)
            raise UnreadableError from None
    draft.tree.pop("hydra", None)
    paths = [path for path, _ in leaves(draft.tree)]
    stock = stock_for_engine(draft.profile, best_engine(draft.profile, draft.tree, paths))
    for layer in own:
        _record_file(draft, layer, stock)
    return stock


def _position(layer: Layer, path: KeyPath) -> Position | None:
    depth = layer.package.count(".") + 1 if layer.package else 0
    return (layer.file.positions or {}).get(dotted(path[depth:]))


def _record_file(draft: Draft, layer: Layer, stock: Stock) -> None:
    added = []
    for path, value in leaves(placed(layer.file.data, layer.package)):
        if path and ((now := raw_at(draft.tree, path)) is value or now == value):
            draft.record(path, Origin("file", _position(layer, path)), added=not stock.has(path))
            added += [] if stock.has(path) else [path]
    known = list(flatten(stock.resolved)) if added else []
    for path in added[:200]:
        if guess := _near_miss(stock.resolved, path, known):
            key = dotted(path)
            message = f"{draft.profile.id} has no key `{key}`, so this line adds one that nothing reads"
            draft.report(MISSPELT_FILE_KEY, _position(layer, path), message, [key], f"did you mean `{guess}`?")
            draft.doubtful.add(guess)


def _near_miss(stock: dict[Any, Any], path: KeyPath, known: list[str]) -> str | None:
    """The stock key that an added one misspells, unless a dataclass will refuse it or the map is one to fill."""
    depth = next(depth for depth in range(len(path), -1, -1) if isinstance(raw_at(stock, path[:depth]), dict))
    section = raw_at(stock, path[:depth])
    if not section or "_target_" in section or path[depth] in section:
        return None
    guess = closest_key(dotted(path), known)
    return guess if guess and guess.count(".") == len(path) - 1 else None
