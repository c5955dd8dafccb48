"""A verl YAML as Hydra words, so that a command gives the same config without the file."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from verlc.core.diagnostics import errors_in
from verlc.core.errors import VerlcError
from verlc.core.source import COMMAND_LINE, Position
from verlc.core.trees import ABSENT, MISSING, is_under
from verlc.frontend.launch import Analysis, Launch, Word
from verlc.frontend.omegaconf.interpolate import KeyPath, dotted
from verlc.frontend.omegaconf.tree import leaves, raw_at
from verlc.frontend.overrides import format_value
from verlc.upstream.compose.state import ComposeState
from verlc.upstream.config import Config
from verlc.upstream.profiles import Profile
from verlc.upstream.verl.compose.engines import best_engine
from verlc.upstream.verl.compose.search import NoConfigError
from verlc.upstream.verl.compose.stages import compose, compose_files

_PLAIN_NAME = r"(?a)[A-Za-z_$][\w$-]*|0|[1-9][0-9]*"


def document_words(launch: Launch, profile: Profile) -> list[str]:
    """The words are composed and compared with the file's config, so they are either exact or refused."""
    assert launch.document is not None
    name = launch.document.name
    written, wanted = _file_tree(launch, profile), _config(launch, profile)
    if written is None or wanted is None:
        raise VerlcError(f"{name} does not compose, so it cannot be written as overrides", f"run `verlc lint {name}`")
    already = best_engine(profile, _file_tree(_without_file(launch, []), profile) or {})
    choice = best_engine(profile, written).words_from(already)
    stock = _file_tree(_without_file(launch, choice), profile) or {}
    # A dump spells out what the stock config interpolates. Such a value needs a word only if it comes out differently.
    spelt_out = {
        path
        for path, default in leaves(stock)
        if _is_interpolation(default) and raw_at(written, path) is not ABSENT and "${" not in str(raw_at(written, path))
    }
    while True:
        words = [*choice, *_differences((), stock, written, spelt_out)]
        found = _config(_without_file(launch, words), profile)
        wrong = _wrong_keys(found[0], wanted[0]) if found and found[1] <= wanted[1] else None
        if wrong == set():
            return words
        needed = _first_causes(spelt_out, wrong, found[0]) if found and wrong else set()
        if not needed:
            detail = f" (`{min(wrong)}` would differ)" if wrong else ""
            remedy = "launch it with `--config-path` and `--config-name`, or pass no flags and groups of its own"
            raise VerlcError(f"{name} cannot be written as overrides of the stock config{detail}", remedy)
        spelt_out -= needed


def _file_tree(launch: Launch, profile: Profile) -> dict[Any, Any] | None:
    try:
        compose_files(state := ComposeState(launch, profile, Analysis()))
    except NoConfigError:
        return None
    return state.tree


def _config(launch: Launch, profile: Profile) -> tuple[Config, set[str]] | None:
    """The config, and the codes of its errors."""
    analysis = Analysis()
    config = compose(ComposeState(launch, profile, analysis))
    return (config, {error.code for error in errors_in(analysis.diagnostics)}) if config else None


def _without_file(launch: Launch, words: list[str]) -> Launch:
    added = (Word(text, Position(COMMAND_LINE, 1, 1)) for text in words)
    return replace(launch, document=None, words=(*added, *launch.words))


def _wrong_keys(found: Config, wanted: Config) -> set[str]:
    keys = found.values.keys() | wanted.values.keys()
    return {key for key in keys if repr(found.values.get(key, ABSENT)) != repr(wanted.values.get(key, ABSENT))}


def _first_causes(spelt_out: set[KeyPath], wrong: set[str], found: Config) -> set[KeyPath]:
    """The wrong values among `spelt_out`; if possible only those that do not merely follow another wrong one."""

    def among(keys: set[str]) -> set[KeyPath]:
        return {path for path in spelt_out if any(is_under(key, dotted(path)) for key in keys)}

    followers = {key for key in wrong if key in found.origins and wrong.intersection(found.origins[key].follows)}
    return among(wrong - followers) or among(wrong)


def _is_interpolation(value: Any) -> bool:
    return isinstance(value, str) and "${" in value


def _differences(path: KeyPath, old: Any, new: Any, skipped: set[KeyPath]) -> Iterator[str]:
    key = dotted(path)
    if path in skipped or repr(old) == repr(new):
        return
    if new is ABSENT:
        # Hydra deletes only what has a value.
        if old is None or old == MISSING or _is_interpolation(old):
            yield f"{key}=0"
        yield f"~{key}"
    elif isinstance(old, dict) and isinstance(new, dict):
        names = [*new, *(name for name in old if name not in new)]
        for name in filter(_is_plain, names):
            yield from _differences((*path, name), old.get(name, ABSENT), new.get(name, ABSENT), skipped)
        if path and (odd := {name: value for name, value in new.items() if not _is_plain(name)}):
            yield f"+{key}={format_value(odd)}"
    elif old is ABSENT and isinstance(new, dict) and new:
        yield from _differences(path, {}, new, skipped)
    else:
        if {type(old), type(new)} == {dict, list}:
            yield f"{key}=null"
        yield f"{'+' if old is ABSENT else ''}{key}={format_value(new)}"


def _is_plain(name: Any) -> bool:
    return isinstance(name, str) and re.fullmatch(_PLAIN_NAME, name) is not None
