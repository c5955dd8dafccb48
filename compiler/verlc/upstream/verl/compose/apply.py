"""Applying `key=value`, `+key=value`, `++key=value` and `~key` to a composed tree, as Hydra does in struct mode."""

from typing import Any

from verlc.core.diagnostics import Fix, Rule
from verlc.core.trees import ABSENT, MISSING
from verlc.core.unknown import is_unknown
from verlc.frontend.omegaconf.interpolate import Container, Interpolator, KeyPath, ResolutionError, dotted
from verlc.frontend.omegaconf.tree import Editor, ListOrMapError, leaves, raw_at
from verlc.upstream.compose.state import UNKNOWN_KEY, ComposeState
from verlc.upstream.compose.words import ParsedWord, check_value
from verlc.upstream.config import Origin, Setting
from verlc.upstream.verl.compose.engines import Stock
from verlc.upstream.verl.compose.unknown_keys import engines_with, report_refused_key

KEY_EXISTS = Rule(
    "key-exists",
    "error",
    """`+key` adds a key that already has a value.

    Hydra's `+key=value` adds a key, and fails if the key already has a value other than null. Scripts meet this
    after an upgrade, when a key that they used to add has become a stock key. `++key=value` works either way.""",
)
CANNOT_DELETE = Rule(
    "cannot-delete",
    "error",
    """`~key` names a key that is absent or null, or gives another value.

    Hydra's `~key` removes a key. It fails if the key is absent, if its value is null, or if `~key=value` gives a
    value other than the present one. A null key is already off, so the word can usually go.""",
)


def apply_override(state: ComposeState, parsed: ParsedWord, stock: Stock) -> None:
    word, (action, key, _, value, _) = parsed
    try:
        if "{" in word.text:
            check_value(value)
        if action == "delete":
            _delete(state, parsed)
        elif action != "add" or _may_add(state, parsed):
            _set(state, parsed, stock)
    except (ListOrMapError, ResolutionError) as error:
        state.report_value(error, word.position, key)


def _set(state: ComposeState, parsed: ParsedWord, stock: Stock) -> None:
    word, (action, key, _, value, _) = parsed
    names = tuple(key.split("."))
    if isinstance(value, str) and is_unknown(value) and isinstance(old := raw_at(state.tree, names), dict) and old:
        state.doubtful.add(key)  # Most likely a map, which would be merged into the section.
        return
    refused: list[KeyPath] = []
    Editor(state.tree, state.functions, refused if action == "set" else None).update(names, value)
    for path in refused:
        _refuse(state, parsed, path)
    origin = Origin("override", word.position, (), word.assigned_at)
    for path, leaf in leaves(value, names) if isinstance(value, dict) else [(names, value)]:
        state.record(path, leaf, origin, added=not stock.has(path))


def _refuse(state: ComposeState, parsed: ParsedWord, path: KeyPath) -> None:
    engine_in_doubt = state.partial or state.profile.release["engine_group"] in state.doubtful
    if is_unknown(path) or (engine_in_doubt and engines_with(state, path)):
        state.doubtful.add(dotted(path))
    else:
        report_refused_key(state, path, state.at_key(parsed.word))


def _current(state: ComposeState, key: str) -> tuple[Interpolator, Any]:
    """The value at `key` as the tree stands now; None also if it is absent or `???`."""
    scope = Interpolator(state.tree, state.functions)
    found = scope.select(key)
    return scope, None if found is ABSENT or found == MISSING else found


def _may_add(state: ComposeState, parsed: ParsedWord) -> bool:
    word, (_, key, _, value, _) = parsed
    _, found = _current(state, key)
    could_be_container = is_unknown(value) and isinstance(found, Container)
    if found is None or isinstance(value, dict | list) or is_unknown(found) or could_be_container:
        return True
    remedy = f"drop the `+`, or write `++{key}` to set it whether or not it exists"
    message = f"`{key}` already exists, so `+` cannot add it"
    state.report(KEY_EXISTS, state.at_key(word), message, [key], remedy, Fix("rename", key, key, safe=True))
    return False


def _delete(state: ComposeState, parsed: ParsedWord) -> None:
    word, (_, key, _, value, _) = parsed
    scope, found = _current(state, key)
    section, _, name = key.rpartition(".")
    parent = scope.select(section) if section else Container((), state.tree)
    if not isinstance(parent, Container) or (isinstance(parent.node, dict) and name not in parent.node):
        if not (state.partial or is_unknown(parent)):
            guess = state.closest_key(key)
            remedy = f"did you mean `{guess}`?" if guess else "remove this word"
            state.report(UNKNOWN_KEY, state.at_key(word), f"there is no key `{key}` to delete", [key], remedy)
        return
    if isinstance(parent.node, list):
        fault = "is an item of a list", "set the whole list instead"
    elif found is None:
        fault = "has no value, which Hydra takes for an absent key", "remove this word"
    elif value is not None and not is_unknown([value, found]) and value != scope.plain(found):
        fault = "does not have the value that this word gives", f"write `~{key}` alone"
    else:
        del parent.node[name]
        state.settings.append(Setting(key, None, word.position, "delete"))
        return
    state.report(CANNOT_DELETE, word.position, f"`{key}` cannot be deleted: it {fault[0]}", [key], fault[1])
