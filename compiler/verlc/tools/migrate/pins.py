"""Keeping the values that the user left to a default which the target has changed."""

from collections.abc import Iterator
from dataclasses import replace

from verlc.core.trees import MISSING
from verlc.core.unknown import is_unknown
from verlc.lint.errors import shown
from verlc.lint.rules.ignored.known_keys import why_ignored
from verlc.lint.rules.ignored.user_settings import UserSettings
from verlc.tools.migrate.launch import LaunchMigration
from verlc.tools.migrate.rules import listed_for
from verlc.upstream.config import Config, Setting


def pin(migration: LaunchMigration) -> None:
    """A value that follows another changed one waits for the next round, when it may be right again."""
    target, changed = migration.target, dict(_changed(migration))
    for new, key in changed.items():
        if not any(followed in changed for followed in target.origins[new].follows):
            value, now = migration.source.values[key], shown(target.values[new])
            if followed := _followed(migration, key):
                reason = f"it no longer follows `{followed}` by default"
                migration.set(key, new, f"${{{followed}}}", "exact", reason)
            elif not is_unknown(value):
                reason = f"the default in {target.profile.id} is `{now}`"
                if target.values[new] == MISSING:
                    reason = f"{target.profile.id} has no default for it"
                migration.set(key, new, value, "exact", reason, migration.source.origins[key].follows)


def _changed(migration: LaunchMigration) -> Iterator[tuple[str, str]]:
    """The target's key and the source's."""
    source, target, route = migration.source, migration.target, migration.route
    # Whatever the entry point, a key that the trainer would ignore needs no pin.
    there = UserSettings(replace(target, role="trainer"))
    moves = {key: route.key(key) if source.role != "other" else key for key in source.values}
    taken = {new for key, new in moves.items() if new != key}
    accounted = {field.target for field in migration.fields.values()}
    for key, new in moves.items():
        value = source.values[key]
        if key in migration.fields or (new == key and key in taken) or value == MISSING or key.endswith("._target_"):
            continue
        if not (_is_default(source, key) and _is_default(target, new)):
            continue
        if after := why_ignored(Setting(new, value, None), there):
            # The old default of a key that is no longer read belongs to the one that is.
            is_replaced = value is not None and after.entry.get("rename") == "safe"
            new = (after.twin_of(new) if is_replaced else None) or ""
        if not _is_default(target, new) or new in accounted:
            continue
        if value == target.values[new] or (is_unknown(value) and is_unknown(target.values[new])):
            continue
        was_ignored = why_ignored(Setting(key, value, None), migration.written)
        if not was_ignored and not listed_for("unpinned", migration, key, new):
            yield new, key


def _is_default(config: Config, key: str) -> bool:
    return key in config.origins and config.origins[key].kind == "default"


def _followed(migration: LaunchMigration, key: str) -> str | None:
    """The key that the old default copied. A pin that copies it too stays right when that is edited."""
    value = migration.source.values[key]
    for followed in migration.source.origins[key].follows:
        new = migration.route.key(followed)
        if value == migration.source.values.get(followed, ...) == migration.target.values.get(new, ...):
            return new
    return None
