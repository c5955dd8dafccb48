"""One launch on its way to another release: what is to change, and the account of every key."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from verlc.core.diagnostics import Diagnostic
from verlc.core.source import Position
from verlc.frontend.launch import Launch
from verlc.lint.rules.ignored.written import Written
from verlc.tools.migrate.route import Route, is_within
from verlc.upstream.config import Config, Setting

Action = Literal["kept", "renamed", "changed", "removed", "pinned", "noted"]

BLOCKING = ("needs-input", "unsupported")
CLASSES = ("exact", "informational", "ignored-upstream", "lowered", "conformant", "approximate", *BLOCKING)
"""In rising order of how much a reader needs to know."""


class Field(NamedTuple):
    """What became of one key."""

    key: str
    value: Any
    """In the source."""
    kind: str
    action: Action
    target: str | None
    target_value: Any
    reason: str
    position: Position | None


class Change(NamedTuple):
    """`key` is as it is written now. `rename` keeps a word's `+` or `~` unless `sign` is given."""

    action: Literal["rename", "set", "remove"]
    key: str
    to: Any = None
    sign: str | None = None


class Arrival(NamedTuple):
    """A launch as the target sees it, with the edits made so far."""

    launch: Launch
    config: Config | None
    diagnostics: list[Diagnostic]


class Passage:
    def __init__(self, route: Route, source: Config, faults: list[Diagnostic]) -> None:
        self.route, self.source, self.faults = route, _as_whole_job(source), faults
        self.arrival = Arrival(source.launch, source, faults)
        self.pending: list[Change] = []
        self.settings = {each.key: each for each in source.settings if each.key in source.values or _is_bare(each)}
        self.fields = {
            key: Field(key, value, "exact", "kept", key, value, "it means the same in both releases", each.position)
            for key, each in self.settings.items()
            for value in [source.values.get(key, each.value)]
        }
        """By the source's key."""

    @property
    def target(self) -> Config:
        """Nothing in it is in doubt, since a word that the target rejects is about to be dealt with."""
        assert self.arrival.config is not None
        return replace(_as_whole_job(self.arrival.config), doubtful=frozenset())

    @cached_property
    def written(self) -> Written:
        return Written(self.source)

    def carried(self, section: str | None = None) -> Iterator[Field]:
        """The user's keys that are still there, or those of them that the target has under `section`."""
        for key in self.settings:
            field = self.fields[key]
            if field.target and (section is None or is_within(field.target, section)):
                yield field

    def note(self, key: str, kind: str, reason: str, **changes: Any) -> None:
        """Account for a key of the source. Of two reasons, both are kept if either is a warning."""
        value = self.source.values.get(key)
        old = self.fields.get(key) or Field(key, value, "exact", "noted", None, None, "", None)
        if CLASSES.index(old.kind) >= CLASSES.index("conformant") and old.reason != reason:
            kind, reason = max(old.kind, kind, key=CLASSES.index), f"{old.reason}; and {reason}"
        self.fields[key] = old._replace(kind=kind, reason=reason, **changes)

    def rename(self, field: Field, to: str, kind: str, reason: str) -> None:
        assert field.target is not None
        if rival := next((other for other in self.carried() if other.target == to), None):
            is_same = rival.target_value == field.target_value
            reason = f"{reason}, and `{to}` is set already" + ("" if is_same else " to another value, which stands")
            self.remove(field, kind if is_same else "approximate", reason)
        else:
            self.pending.append(Change("rename", field.target, to))
            self.note(field.key, kind, reason, action="renamed", target=to)

    def remove(self, field: Field, kind: str, reason: str) -> None:
        assert field.target is not None
        self.pending.append(Change("remove", field.target))
        self.note(field.key, kind, reason, action="removed", target=None, target_value=None)

    def set(self, key: str, target: str, value: Any, kind: str, reason: str) -> None:
        """Give the target's key a value, on account of the source's `key`."""
        self.pending.append(Change("set", target, value))
        holder = next((field for field in self.fields.values() if field.target == target), None)
        action = "changed" if holder and holder.key in self.settings else "pinned"
        self.note(holder.key if holder else key, kind, reason, action=action, target=target, target_value=value)


def _as_whole_job(config: Config) -> Config:
    """Words that a caller may add later are the caller's to migrate, so they leave nothing undecided here."""
    return replace(config, partial=False, fragment=False)


def _is_bare(setting: Setting) -> bool:
    """Such a setting has no value in the composed config."""
    return setting.action in ("delete", "group")
