"""The words that choose config groups, and going on past the ones that Hydra refuses."""

from collections.abc import Sequence
from contextlib import suppress

from verlc.core.source import Position
from verlc.core.unknown import is_unknown
from verlc.frontend.overrides import Override
from verlc.upstream.compose.state import CONFIG_NOT_FOUND, ComposeState
from verlc.upstream.compose.words import ParsedWord
from verlc.upstream.config import Origin, Setting
from verlc.upstream.fork_defaults import positions_in
from verlc.upstream.verl.compose.defaults import CONFIG_GROUP, DefaultsError, Expansion, Layer, group_key
from verlc.upstream.verl.compose.engines import stock_layers
from verlc.upstream.verl.compose.primary import report_unseen
from verlc.upstream.verl.compose.search import ConfigFile, NoConfigError, SearchPath


def split_off_groups(
    state: ComposeState, search: SearchPath, words: Sequence[ParsedWord]
) -> tuple[list[ParsedWord], list[ParsedWord]]:
    """The words that choose a group's config, and the words that set a value."""
    groups, values = [], []
    for parsed in words:
        _, key, package, value, _ = parsed.override
        if search.is_group(key) and not isinstance(value, dict):
            if is_unknown(value):
                state.doubtful.add(key)
                state.partial = True
            elif fault := _misuse(search, parsed.override):
                state.report(CONFIG_GROUP, parsed.word.position, fault[0], [key], fault[1])
            else:
                groups.append(parsed)
        elif search.unseen and "." not in key and (package is not None or isinstance(value, str)):
            if not state.partial:
                report_unseen(state, search, f"the group `{key}` that may be there went unchecked")
            state.partial = True
        elif package is not None:
            message = f"`@` places a config group, and there is no group `{key}`"
            state.report(CONFIG_GROUP, state.at_key(parsed.word), message, [key], "to set a value, leave out the `@`")
        else:
            values.append(parsed)
    return groups, values


def _misuse(search: SearchPath, override: Override) -> tuple[str, str] | None:
    action, key, _, value, _ = override
    if action == "force":
        return f"`{key}` is a config group, which `++` cannot set", "drop the `++`"
    if isinstance(value, str) or (value is None if action == "delete" else isinstance(value, list)):
        return None
    options = ", ".join(f"`{option}`" for option in search.options(key)[:12])
    return f"`{key}` is a config group, so its value must be the name of a config", f"choose from {options}"


def choose_layers(
    state: ComposeState,
    search: SearchPath,
    primary: ConfigFile,
    groups: Sequence[ParsedWord],
    implied: Sequence[Override],
) -> list[Layer]:
    """Expand the defaults lists, leaving out each word that makes them fail. Words win over `implied` choices."""
    groups = list(groups)
    while True:
        try:
            layers = _expand(state, search, primary, (*implied, *(parsed.override for parsed in groups)))
            break
        except DefaultsError as error:
            if error.rule is CONFIG_NOT_FOUND and search.may_hold_more():
                report_unseen(state, search)
                raise NoConfigError from None
            cause = _word_at_fault(error, groups)
            keys = [cause.override.key, group_key(cause.override)] if cause else filter(None, [error.key])
            remedy = error.remedy
            if error.rule is CONFIG_NOT_FOUND and not search.has_stock:
                package = state.profile.release["config_folder"].replace("/", ".")
                remedy = f"to use verl's own configs, put `pkg://{package}` in `hydra.searchpath`"
            position = cause.word.position if cause else error.position or _in_fork(state, error)
            state.report(error.rule, position, error.message, keys, remedy)
            if cause is None:
                raise NoConfigError from None
            groups.remove(cause)
    for word, override in groups:
        key, choice = group_key(override), None if override.action == "delete" else override.value
        state.settings.append(Setting(key, choice, word.position, "group"))
        state.origins[key] = Origin("override", word.position, (), word.assigned_at)
    return layers


def _expand(
    state: ComposeState, search: SearchPath, primary: ConfigFile, overrides: tuple[Override, ...]
) -> list[Layer]:
    is_stock = search.starts_with_stock and primary.bundled_in == state.profile.release["config_folder"]
    if is_stock and not any(isinstance(override.value, list) for override in overrides):
        with suppress(DefaultsError):  # A choice may yet be found in the user's folders.
            return list(stock_layers(state.profile, primary.name, overrides))
    return Expansion(search, overrides).layers(primary)


def _in_fork(state: ComposeState, error: DefaultsError) -> Position | None:
    """The entry of a fork's own defaults list."""
    file, key = error.listed_in
    return positions_in(state.profile, file, state.analysis).get(key) if file and state.profile.base else None


def _word_at_fault(error: DefaultsError, groups: Sequence[ParsedWord]) -> ParsedWord | None:
    """The last word for the group at fault. A fault of stock configs alone can only come from some word."""
    exact = [parsed for parsed in groups if group_key(parsed.override) == error.key]
    related = [parsed for parsed in groups if parsed.override.key == error.key.partition("@")[0]]
    return next(reversed(exact or ([] if error.position else related or groups)), None)
