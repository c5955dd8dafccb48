"""The changes of meaning that no comparison of defaults shows, as `changes` in `release.toml` lists them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from verlc.lint.errors import BadValueError, UndecidableError
from verlc.lint.expression import Expressions
from verlc.lint.fault_table import fault_table
from verlc.lint.reader import Reader
from verlc.lint.view import View
from verlc.tools.migrate.launch import LaunchMigration
from verlc.tools.migrate.route import Route, Table
from verlc.upstream.config import Config
from verlc.upstream.profiles import Profile
from verlc.upstream.profiles.release import MigrationEntry


def apply(migration: LaunchMigration) -> None:
    for step, entry, is_sure in _applying(migration.route, migration.source, migration.target):
        try:
            if not is_sure:
                raise UndecidableError
            values = {key: _value(value, migration, step) for key, value in entry.get("set", {}).items()}
        except (UndecidableError, BadValueError):
            reason = f"nothing was changed, as an unknown value (see --env) decides whether {entry['says']}"
            migration.note(_main_key(entry, migration.route), "approximate", reason)
        else:
            _apply(migration, step, entry, values)


def changes_of_meaning(a: Config, b: Config) -> dict[str, str]:
    """For `diff`: what the releases of two jobs do differently that no recipe shows, by key."""
    if a.profile.system != b.profile.system:
        return {}
    return {
        _main_key(entry, route): f"from {source.profile.id} to {target.profile.id}: {entry['says']}"
        for source, target in ((b, a), (a, b))
        for route in [Route(source.profile, target.profile)]
        for _, entry, is_sure in _applying(route, source, target)
        if is_sure and entry.get("beyond_recipe")
    }


def _applying(route: Route, source: Config, target: Config) -> Iterator[tuple[int, MigrationEntry, bool]]:
    """The entries that apply or may, each with its step and whether that is sure."""
    entries = [*route.entries("up" if route.is_upward else "down"), *route.entries("both")]
    for step, entry in entries if source.role != "other" else ():
        if source.role == "trainer" or not entry.get("trainer_only"):
            answers = _holds(entry.get("when"), source, route, step), _holds(entry.get("arrives"), target, route, step)
            if False not in answers:
                yield step, entry, None not in answers


def listed_for(table: Table, migration: LaunchMigration, *keys: str) -> MigrationEntry | None:
    """The first entry that names one of the keys, unless its condition is false."""
    route = migration.route
    for step, entry in route.entries(table):
        is_named = any(route.matches(key, entry["keys"]) for key in keys)
        if is_named and _holds(entry.get("when"), migration.source, route, step) is not False:
            return entry
    return None


def _holds(condition: str | None, config: Config, route: Route, step: int) -> bool | None:
    """None if it depends on an unknown. A condition that reads a key which the release lacks does not hold."""
    reader = Reader(View(config))
    try:
        return condition is None or bool(_expressions(config.profile, route, step)[condition].evaluate(reader))
    except BadValueError:
        return False
    except UndecidableError:
        return None


def _apply(migration: LaunchMigration, step: int, entry: MigrationEntry, values: Mapping[str, Any]) -> None:
    kind, says, route = entry["kind"], entry["says"], migration.route
    for old, new in entry.get("move", {}).items():
        key, old_key = route.key(route.full_key(new), after=step), route.full_key(old)
        for field in [field for field in migration.remaining() if field.key == old_key and field.target != key]:
            migration.rename(field, key, kind, says)
    for field in [field for field in migration.fields.values() if route.matches(field.key, entry.get("remove", []))]:
        # This entry's reason replaces the general one for a key that the target lacks.
        migration.fields[field.key] = replace(field, class_="exact")
        if field.target is None:
            migration.note(field.key, kind, says)
        elif field.key in migration.settings:
            migration.remove(field, kind, says)
    for name, (value, inputs) in values.items():
        key = route.key(route.full_key(name), after=step)
        if repr(migration.target.values.get(key, ...)) != repr(value):
            migration.set(route.full_key(name), key, value, kind, says, inputs)
        elif migration.source.values.get(route.full_key(name), value) != value:
            # The target's default is right as it is, and must not be pinned to the source's.
            migration.note(route.full_key(name), kind, says, target=key, target_value=value)
    if "about" in entry:
        migration.note(route.full_key(entry["about"]), kind, says)


def _main_key(entry: MigrationEntry, route: Route) -> str:
    return route.full_key(entry.get("about") or next(iter(entry.get("set") or entry.get("move") or entry["remove"])))


def _value(written: Any, migration: LaunchMigration, step: int) -> tuple[Any, list[str]]:
    """With the keys that it comes from. A table is an expression on the source, or such a list `without` one item."""
    if not isinstance(written, dict):
        return written, []
    reader = Reader(migration.written)
    value = _expressions(migration.source.profile, migration.route, step)[written["of"]].evaluate(reader)
    return [item for item in value if item != written["without"]] if "without" in written else value, [*reader.seen]


@cache
def _expressions(profile: Profile, route: Route, step: int) -> Expressions:
    return Expressions({**fault_table(profile)["names"], **route.names(step)})
