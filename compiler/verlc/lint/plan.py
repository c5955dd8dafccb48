"""A profile's `checks.toml`, and running one family of its checks wherever they apply."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

from verlc.config import Role
from verlc.lint.expression import Expressions
from verlc.lint.faults import BadValueError, UndecidableError
from verlc.lint.reader import Reader
from verlc.lint.view import Node, View
from verlc.profiles import Profile

Entry = Mapping[str, Any]


@cache
def expressions(profile: Profile) -> Expressions:
    return Expressions(profile.overlay("checks")["names"])


def evaluate(text: str, reader: Reader) -> Any:
    return expressions(reader.view.config.profile)[text].evaluate(reader)


def full_path(text: str, reader: Reader) -> str:
    return expressions(reader.view.config.profile).path(text)


def run(view: View, family: str, check: Callable[[Entry, Reader], None]) -> None:
    """Call `check` for each of the family's entries whose conditions hold, with a fresh reader."""
    for group, entries in _groups(view.config.profile, family, view.config.role):
        view.source = group["source"]
        for node in _subjects(view, group):
            shared = context_if(group.get("when"), Reader(view, node, node.context if node else ()))
            if shared is None:
                continue
            for entry in entries:
                context = context_if(entry["when"], Reader(view, node, shared)) if "when" in entry else shared
                if context is None:
                    continue
                try:
                    check(entry, Reader(view, node, context))
                except BadValueError as fault:
                    view.reject(fault, context)
                except UndecidableError:
                    pass


def context_if(condition: str | None, reader: Reader) -> tuple[str, ...] | None:
    """The keys that make a condition true, or None if it is false or cannot be told."""
    try:
        if condition is None or evaluate(condition, reader):
            return (*reader.seen, *reader.context)
    except BadValueError as fault:
        reader.view.reject(fault, reader.context)
    except UndecidableError:
        pass
    return None


def applies(entry: Entry, role: Role, by: str = "trainer") -> bool:
    """Another entry point may skip or replace what the trainer does, but it shares the workers."""
    return role == "trainer" or entry.get("by", by) == "workers"


@cache
def _groups(profile: Profile, family: str, role: Role) -> list[tuple[Entry, list[Entry]]]:
    groups = []
    for group in profile.overlay("checks")["checks"]:
        by = group.get("by", "workers" if "classes" in group else "trainer")
        if entries := [entry for entry in group.get(family, ()) if applies(entry, role, by)]:
            groups.append((group, entries))
    return groups


def _subjects(view: View, group: Entry) -> Iterator[Node | None]:
    if "classes" not in group:
        yield None
        return
    exempt = view.instances.get(group.get("except", ""), ())
    for name in group["classes"]:
        for node in view.instances.get(name, ()):
            if node.key in group.get("sections", [node.key]) and node not in exempt:
                yield node
