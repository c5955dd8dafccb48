"""Running one kind of check from `faults/` wherever it applies."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from verlc.lint.errors import OUT_OF_RANGE, AbsentError, BadValueError, UndecidableError
from verlc.lint.expression import evaluate, expressions
from verlc.lint.fault_table import Check, CheckGroup, check_groups, checks_in, fault_table
from verlc.lint.reader import Reader
from verlc.lint.view import CheckInfo, Node, View
from verlc.upstream.compose.entries import upstream_name
from verlc.upstream.config import Config
from verlc.upstream.profiles import Profile
from verlc.upstream.profiles.inherit import alternatives

_ON_ONE_KEY = ("types", "choices", "ranges")
_OWN_INFO = frozenset(["source", "severity"])


def run_checks(view: View, kind: str, check: Callable[[Any, Reader], None]) -> None:
    """Call `check` with a new reader for each entry of this kind whose conditions hold."""
    profile, origins = view.config.profile, view.config.origins
    for group, info, entries in _groups(profile, kind, checkers(view.config)):
        if info.is_late and kind in _ON_ONE_KEY:  # These matter only for a key that differs from its default.
            entries = [each for each in entries if each["key"] in origins and origins[each["key"]].kind != "default"]
        for node in _nodes(view, group) if entries else ():
            view.running = info
            built = node.context if node else ()
            shared = context_if(group["when"], Reader(view, node, built)) if "when" in group else built
            if shared is None:
                continue
            for entry in entries:
                context = context_if(entry["when"], Reader(view, node, shared)) if "when" in entry else shared
                if context is None:
                    continue
                view.running = (
                    info._replace(**{name: entry[name] for name in _OWN_INFO if name in entry})
                    if entry.keys() & _OWN_INFO
                    else info
                )
                try:
                    check(entry, Reader(view, node, context))
                except BadValueError as fault:
                    if not (info.is_late and _proves_nothing(fault, kind)):
                        view.reject(fault, context)
                except UndecidableError:
                    pass


def _proves_nothing(fault: BadValueError, kind: str) -> bool:
    """A late check does not follow upstream read by read, so upstream may never use a value that the check cannot."""
    return isinstance(fault, AbsentError) or not (kind in ("types", "choices") or fault.rule is OUT_OF_RANGE)


def context_if(condition: str | None, reader: Reader) -> tuple[str, ...] | None:
    """The keys that make a condition true, or None if it is false or cannot be decided."""
    try:
        if condition is None or evaluate(condition, reader):
            return (*reader.seen, *reader.context)
    except BadValueError as fault:
        if not reader.view.running.is_late:
            reader.view.reject(fault, reader.context)
    except UndecidableError:
        pass
    return None


def checkers(config: Config) -> tuple[str, ...]:
    """The values of `by` that apply. Another entry point may replace what the trainer does, but shares the workers."""
    if config.role == "trainer":
        return "workers", "pool", "trainer", "loop", "validator"
    listed = fault_table(config.profile).get("entry_points", {})
    module = upstream_name(config.launch.module)
    own = tuple(name for name, modules in listed.items() if module in alternatives(*modules))
    if config.role == "other":
        return tuple(name for name in own if name not in ("loop", "validator"))
    return ("workers", "pool", "loop", *own) if config.one_pool else ("workers", *own)


@cache
def _groups(profile: Profile, kind: str, checkers: tuple[str, ...]) -> list[tuple[CheckGroup, CheckInfo, list[Check]]]:
    groups, path = [], expressions(profile).path
    for group in (group for group in check_groups(profile) if kind in group):
        by = group.get("by", checkers[0] if "classes" in group else "trainer")  # A class checks whoever builds it.
        info = CheckInfo(group["source"], group.get("severity"), is_late=group.get("stage") == "training")
        info = info._replace(in_any_fork=group.get("in_any_fork", False))
        entries = [entry for entry in checks_in(group, kind) if entry.get("by", by) in checkers]
        if kind in _ON_ONE_KEY:
            entries = [{**entry, "key": path(entry["key"])} for entry in entries]
        groups.append((group, info, entries))
    return groups


def _nodes(view: View, group: CheckGroup) -> Sequence[Node | None]:
    if "classes" not in group:
        return (None,)
    nodes = [node for name in group["classes"] for node in view.instances[name]]
    if "excluding" in group:
        nodes = [node for node in nodes if node not in view.instances[group["excluding"]]]
    return [node for node in nodes if node.key in group["sections"]] if "sections" in group else nodes
