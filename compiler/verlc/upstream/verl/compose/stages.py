"""A verl launch's config, in Hydra's order: command line, defaults lists, overrides, interpolation."""

from collections.abc import Mapping, Sequence

from verlc.core.diagnostics import Rule
from verlc.core.source import Position
from verlc.core.unknown import placeholder
from verlc.frontend.hydra_flags import CommandLine, Flag, read_command_line
from verlc.frontend.omegaconf.interpolate import KeyPath, ResolutionError, dotted
from verlc.frontend.omegaconf.tree import Editor, ListOrMapError, copied, leaves, raw_at
from verlc.frontend.overrides import Override
from verlc.upstream.compose.state import ComposeState
from verlc.upstream.compose.words import ParsedWord, parse_words
from verlc.upstream.config import Config, Origin
from verlc.upstream.verl.compose.apply import apply_override
from verlc.upstream.verl.compose.defaults import Layer
from verlc.upstream.verl.compose.engines import Stock, best_engine, placed, stock_files, stock_for_engine, stock_of
from verlc.upstream.verl.compose.groups import choose_layers, split_off_groups
from verlc.upstream.verl.compose.primary import extend_search_path, primary_from_flags, search_from_document
from verlc.upstream.verl.compose.search import ConfigFile, NoConfigError, SearchPath, user_config
from verlc.upstream.verl.compose.unknown_keys import check_added_keys, check_hydra_word, is_hydra_word

SWEEP_WITHOUT_MULTIRUN = Rule(
    "sweep-without-multirun",
    "error",
    """A value is a sweep, which needs `--multirun`.

    To Hydra, `a,b` means one job for each value, and needs `--multirun`. For a list, add brackets; for text with a
    comma, add quotes that get past the shell.""",
)

_NAMED_BY_A_WHOLE_JOB = ("actor_rollout_ref.model.path", "data.train_files")


def compose(state: ComposeState) -> Config | None:
    try:
        stock, words = compose_files(state)
    except NoConfigError:
        return None
    for parsed in words:
        apply_override(state, parsed, stock)
    return state.finish(state.resolve())


def compose_files(state: ComposeState) -> tuple[Stock, list[ParsedWord]]:
    """Fill the state's tree from config files. Gives the defaults beneath it, and the words that are left to apply."""
    given = state.launch.words
    line = read_command_line(given) if state.entry.takes_flags else CommandLine(list(given), {}, [])
    for diagnostic in line.diagnostics:
        state.analysis.diagnostics.append(diagnostic)
        state.doubtful.update(diagnostic.keys)
    words, flags, search = parse_words(state, line.overrides), line.flags, SearchPath(state)
    document = user_config(state, "", state.launch.document) if state.launch.document else None
    implied: Sequence[Override] = ()
    if document and "defaults" in document.data:
        search_from_document(state, search, flags)
        primary, document = document, None
    else:
        if document and "--config-name" not in flags:
            # Such a file cannot choose an engine, but its keys show which one it was written for.
            engine = best_engine(state.profile, placed(document.data, _package_of(document)))
            state.entry, implied = state.entry._replace(config_name=engine.primary), engine.choice
        primary = primary_from_flags(state, search, flags)
    state.primary = primary.name
    if document:
        state.note_document(document.data)
    extend_search_path(state, search, primary, words)
    words = _settle_sweeps(state, words, _is_multirun(flags, primary, words))
    for parsed in filter(is_hydra_word, words):
        check_hydra_word(state, parsed)
    groups, values = split_off_groups(state, search, [parsed for parsed in words if not is_hydra_word(parsed)])
    layers = choose_layers(state, search, primary, groups, implied)
    state.stock_files = stock_files(layers)
    stock = _merge(state, [*layers, Layer(document, _package_of(document))] if document else layers)
    if state.launch.document and not document:
        # A base that scripts complete leaves the model or the data to them.
        state.fragment = not state.launch.words and not all(key in state.origins for key in _NAMED_BY_A_WHOLE_JOB)
    return stock, values


def _package_of(document: ConfigFile) -> str:
    return (document.package or "").removeprefix("_global_").removeprefix("_group_").removeprefix(".")


def _is_multirun(flags: Mapping[str, Flag], primary: ConfigFile, words: Sequence[ParsedWord]) -> bool:
    modes = (parsed.override.value for parsed in reversed(words) if parsed.override.key == "hydra.mode")
    return "--multirun" in flags or next(modes, raw_at(primary.data, ("hydra", "mode"))) == "MULTIRUN"


def _settle_sweeps(state: ComposeState, words: Sequence[ParsedWord], multirun: bool) -> list[ParsedWord]:
    """Replace each sweep by its first value, or refuse it."""
    settled = []
    for word, override in words:
        key = override.key
        if override.sweep and not multirun:
            remedy = "pass one value, or add `--multirun`"
            if override.sweep == "commas":
                remedy = f"write a list as `{key}=[a,b]`, or text as `\"{key}='a,b'\"`"
            message = f"Hydra reads the value of `{key}` as a sweep over several runs"
            state.report(SWEEP_WITHOUT_MULTIRUN, word.position, message, [key], remedy)
            continue
        if override.sweep and override.value is None:
            state.doubtful.add(key)
            override = override._replace(value=placeholder("sweep"))
        elif override.sweep:
            state.assume(f"of the sweep over `{key}`, only the first value is checked", word.position)
        settled.append(ParsedWord(word, override))
    return settled


def _merge(state: ComposeState, layers: list[Layer]) -> Stock:
    if all(layer.file.bundled_in for layer in layers):
        try:
            stock = stock_of(state.profile, layers)
        except (ListOrMapError, ResolutionError):
            pass  # Two groups were placed on one key; the merge below says where.
        else:
            state.tree.update(copied(stock.tree))
            return stock
    for layer in layers:
        try:
            Editor(state.tree, state.functions).merge(placed(layer.file.data, layer.package))
        except ListOrMapError as error:
            state.report_value(error, _position(layer, error.path), dotted(error.path))
            state.partial = True
        except ResolutionError as error:
            state.report(error.rule, None, f"merging the config files {error.message}", help=error.remedy)
            raise NoConfigError from None
    state.tree.pop("hydra", None)
    stock = stock_for_engine(state.profile, best_engine(state.profile, state.tree))
    for layer in layers:
        if layer.file.positions is not None:
            _record_file(state, layer, stock)
    return stock


def _position(layer: Layer, path: KeyPath) -> Position | None:
    depth = layer.package.count(".") + 1 if layer.package else 0
    return (layer.file.positions or {}).get(dotted(path[depth:]))


def _record_file(state: ComposeState, layer: Layer, stock: Stock) -> None:
    added = {}
    for path, value in leaves(placed(layer.file.data, layer.package)):
        position, is_new = _position(layer, path), not stock.has(path)
        if path and state.record(path, value, Origin("file", position), added=is_new) and is_new:
            added[path] = position
    # Another entry point reads keys of its own.
    if added and state.role == "trainer":
        check_added_keys(state, stock, added)
