"""The migration of one launch: the edits still to make, and what became of every key."""

import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

from verlc.assets.quoting import quoted
from verlc.core.diagnostics import Diagnostic
from verlc.core.source import Position
from verlc.core.trees import is_under
from verlc.frontend.launch import Word
from verlc.frontend.settings import Settings
from verlc.lint.fix.word_index import key_of
from verlc.lint.fix.words import word_span
from verlc.lint.results import Location, location
from verlc.lint.rules.ignored.user_settings import UserSettings
from verlc.tools.importing.job import lower_config
from verlc.tools.migrate.route import Route
from verlc.upstream.config import Config
from verlc.upstream.key_table import FieldClass
from verlc.upstream.lower.classify import verdict_for
from verlc.upstream.lower.state import Lowering
from verlc.upstream.profiles.release import KeyClass

Action = Literal["kept", "renamed", "changed", "removed", "pinned", "noted"]

BLOCKING = ("needs-input", "unsupported")
CLASSES = get_args(KeyClass)


@dataclass(frozen=True)
class MigratedKey(Location):
    """What became of one key."""

    key: str
    value: Any
    class_: KeyClass
    action: Action
    target: str | None
    """The key in the target release."""
    target_value: Any
    reason: str


def noted(key: str, value: Any, kind: KeyClass, reason: str, position: Position | None = None) -> MigratedKey:
    """A remark on something that is not edited."""
    return MigratedKey(*location(position), key, value, kind, "noted", None, None, reason)


class KeyEdit(NamedTuple):
    """`key` is as it is written now. `rename` keeps a word's `+` or `~` unless `sign` is given."""

    action: Literal["rename", "set", "remove"]
    key: str
    to: Any = None
    sign: str | None = None


class LaunchMigration:
    def __init__(
        self, route: Route, source: Config, faults: list[Diagnostic], unpinned: Collection[str], project: Settings
    ) -> None:
        """`unpinned` are the target's keys that are to keep its defaults."""
        self._unpinned, self._project = unpinned, project
        self.route, self.source, self.faults = route, _as_whole_job(source), faults
        self.launch, self.diagnostics = source.launch, faults
        self.current: Config | None = source
        """These three are as the target sees them, with the edits made so far."""
        self.pending: list[KeyEdit] = []
        kept = (each for each in source.settings if each.key in source.values or each.action in ("delete", "group"))
        self.settings = {each.key: each for each in kept}
        reason = "it means the same in both releases"
        self.fields = {
            key: MigratedKey(*location(each.position), key, value, "exact", "kept", key, value, reason)
            for key, each in self.settings.items()
            for value in [source.values.get(key, each.value)]
        }
        """By the source's key."""

    @property
    def target(self) -> Config:
        """No key is marked as doubtful, since a later step handles each word that the target rejects."""
        assert self.current is not None
        return replace(_as_whole_job(self.current), doubtful=frozenset())

    @cached_property
    def written(self) -> UserSettings:
        return UserSettings(self.source)

    @cached_property
    def lowered(self) -> Lowering:
        return lower_config(self.source, {}, settings=self._project)

    def class_of(self, key: str) -> FieldClass | None:
        """What `import` makes of a key of the source."""
        return None if self.source.role == "other" else verdict_for(self.lowered, key).kind

    @property
    def pins(self) -> dict[str, MigratedKey]:
        """The keys that were added, by their names in the target."""
        return {field.target: field for field in self.fields.values() if field.action == "pinned" and field.target}

    def remaining(self, section: str | None = None) -> Iterator[MigratedKey]:
        """The user's keys that are still there, or those of them that the target has under `section`."""
        for key in self.settings:
            field = self.fields[key]
            if field.target and (section is None or is_under(field.target, section)):
                yield field

    def words_for(self, key: str) -> list[Word]:
        """Those that now set the key, or a key inside it."""
        return [word for word in self.launch.words if word.text[:1] != "-" and is_under(key_of(word), key)]

    def note(self, key: str, kind: KeyClass, reason: str, **changes: Any) -> None:
        """Record what became of a key of the source. An earlier reason stays if it is a warning."""
        old = self.fields.get(key) or noted(key, self.source.values.get(key), "exact", "")
        if CLASSES.index(old.class_) >= CLASSES.index("conformant") and old.reason != reason:
            kind, reason = max(old.class_, kind, key=CLASSES.index), f"{old.reason}; and {reason}"
        self.fields[key] = replace(old, class_=kind, reason=reason, **changes)

    def rename(self, field: MigratedKey, to: str, kind: KeyClass, reason: str) -> None:
        assert field.target is not None
        if other_key := next((other for other in self.remaining() if other.target == to), None):
            is_same = other_key.target_value == field.target_value
            reason = f"{reason}, and `{to}` is set already" + ("" if is_same else " to another value, which stands")
            self.remove(field, kind if is_same else "approximate", reason)
        else:
            self.pending.append(KeyEdit("rename", field.target, to))
            self.note(field.key, kind, reason, action="renamed", target=to)

    def remove(self, field: MigratedKey, kind: KeyClass, reason: str) -> None:
        assert field.target is not None
        self.pending.append(KeyEdit("remove", field.target))
        self.note(field.key, kind, reason, action="removed", target=None, target_value=None)

    def set(self, key: str, target: str, value: Any, kind: KeyClass, reason: str, inputs: Iterable[str] = ()) -> None:
        """Give the target's key a value, because of the source's `key`. `inputs` are the keys that it comes from."""
        holder = next((field for field in self.fields.values() if field.target == target), None)
        key, action = holder.key if holder else key, "changed" if holder and holder.key in self.settings else "pinned"
        if action == "pinned" and target in self._unpinned:
            reason = "it is left to the new default, as it does not change the maths"
            self.note(key, "lowered", reason, target=target, target_value=self.target.values.get(target))
            return
        self.pending.append(KeyEdit("set", target, value))
        if computed := sorted(filter(self._is_computed, {key, *map(self.written.source_of, inputs)})):
            reason += f"; it is written as a constant, although the job computes {quoted(*computed)}"
        self.note(key, kind, reason, action=action, target=target, target_value=value)

    def _is_computed(self, key: str) -> bool:
        """Whether the user's value comes from a variable, a command or an interpolation."""
        words = (word for word in self.source.launch.words if key_of(word) == key)
        places = (word_span(word) for word in words if os.path.isfile(word.position.file))
        is_interpolated = key in self.settings and "${" in str(self.settings[key].value)
        return is_interpolated or any(place and not place.is_literal for place in places)


def _as_whole_job(config: Config) -> Config:
    """Words that a caller may add later are the caller's to migrate, so they leave nothing undecided here."""
    return replace(config, partial=False, fragment=False)
