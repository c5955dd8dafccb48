"""A profile's `checks.toml` and `late.toml`, and running one family of their checks wherever they apply."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from verlc.lint.expression import Expressions
from verlc.lint.faults import OUT_OF_RANGE, AbsentError, BadValueError, UndecidableError
from verlc.lint.reader import Reader
from verlc.lint.view import Claim, Node, View
from verlc.upstream.config import Config
from verlc.upstream.profiles import Profile

Entry = Mapping[str, Any]
_OF_ONE_KEY = ("types", "choices", "ranges")


class _Group(NamedTuple):
    table: Entry
    claim: Claim
    entries: list[tuple[Entry, str | None]]
    """Each with the key that must be off its default for the entry to matter, if there is one."""


@cache
def expressions(profile: Profile) -> Expressions:
    return Expressions({**profile.overlay("checks")["names"], **profile.overlay("late")["names"]})


def evaluate(text: str, reader: Reader) -> Any:
    return expressions(reader.view.config.profile)[text].evaluate(reader)


def full_path(text: str, reader: Reader) -> str:
    return expressions(reader.view.config.profile).path(text)


def run(view: View, family: str, check: Callable[[Entry, Reader], None]) -> None:
    """Call `check` for each of the family's entries whose conditions hold, with a fresh reader."""
    profile, origins = view.config.profile, view.config.origins
    for group, claim, candidates in _groups(profile, family, makers(view.config)):
        entries = [e for e, key in candidates if key is None or (key in origins and origins[key].kind != "default")]
        for node in _subjects(view, group) if entries else ():
            view.claim = claim
            built = node.context if node else ()
            shared = context_if(group["when"], Reader(view, node, built)) if "when" in group else built
            if shared is None:
                continue
            for entry in entries:
                context = context_if(entry["when"], Reader(view, node, shared)) if "when" in entry else shared
                if context is None:
                    continue
                view.claim = claim.rated(entry["severity"], profile) if "severity" in entry else claim
                try:
                    check(entry, Reader(view, node, context))
                except BadValueError as fault:
                    if not (claim.is_late and _is_incidental(fault, family)):
                        view.reject(fault, context)
                except UndecidableError:
                    pass


def _is_incidental(fault: BadValueError, family: str) -> bool:
    """A late check does not follow upstream read by read, so a value that it cannot compute with proves nothing."""
    return isinstance(fault, AbsentError) or not (family in ("types", "choices") or fault.rule is OUT_OF_RANGE)


def context_if(condition: str | None, reader: Reader) -> tuple[str, ...] | None:
    """The keys that make a condition true, or None if it is false or cannot be told."""
    try:
        if condition is None or evaluate(condition, reader):
            return (*reader.seen, *reader.context)
    except BadValueError as fault:
        if not reader.view.claim.is_late:
            reader.view.reject(fault, reader.context)
    except UndecidableError:
        pass
    return None


def makers(config: Config) -> tuple[str, ...]:
    """The values of `by` that apply. Another entry point may replace what the trainer does, but shares the workers."""
    if config.role == "trainer":
        return "workers", "pool", "trainer"
    return ("workers", "pool") if config.one_pool else ("workers",)


@cache
def _groups(profile: Profile, family: str, makers: tuple[str, ...]) -> list[_Group]:
    groups = []
    for name in ("checks", "late"):
        for table in profile.overlay(name)["checks"]:
            by = table.get("by", "workers" if "classes" in table else "trainer")
            if entries := [entry for entry in table.get(family, ()) if entry.get("by", by) in makers]:
                claim = Claim(table["source"], is_late=name == "late").rated(table.get("severity"), profile)
                is_gated = claim.is_late and family in _OF_ONE_KEY
                groups.append(_Group(table, claim, [(e, _key_of(e, profile) if is_gated else None) for e in entries]))
    return groups


def _key_of(entry: Entry, profile: Profile) -> str:
    return expressions(profile).path(entry.get("key") or entry["must"].partition(" ")[0])


def _subjects(view: View, group: Entry) -> Sequence[Node | None]:
    if "classes" not in group:
        return (None,)
    exempt, sections = view.instances.get(group.get("except", ""), ()), group.get("sections")
    return [
        node
        for name in group["classes"]
        for node in view.instances.get(name, ())
        if (sections is None or node.key in sections) and node not in exempt
    ]
