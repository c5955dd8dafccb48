"""Checking the edited input against the report, so that a failed edit is never reported as made."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from verlc.core.diagnostics import Diagnostic
from verlc.core.source import Position, Source
from verlc.core.trees import ABSENT
from verlc.core.unknown import is_unknown
from verlc.tools.migrate import forks
from verlc.tools.migrate.launch import BLOCKING, LaunchMigration, MigratedKey, noted
from verlc.tools.migrate.route import Route
from verlc.tools.migrate.scripts import value_text
from verlc.upstream.catalog import default_value


def check(migration: LaunchMigration) -> None:
    for field in list(migration.fields.values()):
        if task := _left_undone(migration, field):
            reason = f"{task} by hand, as verlc cannot edit it where or as it is written; {field.reason}"
            migration.fields[field.key] = replace(field, class_="needs-input", reason=reason)


def name_refusals(migration: LaunchMigration, errors: Iterable[Diagnostic]) -> None:
    """A key that the target refuses is reported as unsupported, whatever was done to it."""
    for found in (found for found in errors if found.keys and found in migration.diagnostics):
        field = next(migration.remaining(found.keys[0]), None)
        if field is None or field.class_ not in BLOCKING:
            key = field.key if field else found.keys[0]
            migration.note(key, "unsupported", f"the target refuses it: {found.message}")


def name_unread(migration: LaunchMigration) -> None:
    """Hydra takes any key after a `+`, so one that only the source's code reads arrives without an error."""
    before, after = (
        {key for found in findings if found.code == "unread-key" for key in found.keys}
        for findings in (migration.faults, migration.diagnostics)
    )
    route = migration.route
    for field in [field for field in migration.remaining() if field.target in after]:
        if field.key in before:
            migration.note(field.key, "ignored-upstream", "nothing reads it in either release")
        elif route.source.base:
            migration.note(field.key, *forks.loss_of(field.key, migration))
        else:
            migration.note(field.key, "approximate", f"{route.source.id} may read it, and {route.target.id} does not")


def _left_undone(migration: LaunchMigration, field: MigratedKey) -> str | None:
    if field.action == "removed":
        names = {field.key, migration.route.key(field.key)} - {other.target for other in migration.fields.values()}
        return "remove it" if any(_is_written(migration, name) for name in names) else None
    if field.target is None or field.action in ("kept", "noted"):
        return None
    is_there = _is_written(migration, field.target)
    if field.action == "renamed" and not is_there:
        return f"rename it to `{field.target}`"
    is_plain = not is_unknown(field.target_value) and "${" not in str(field.target_value)
    is_new = field.action == "pinned" or field.target_value != field.value
    is_wrong = is_new and is_plain and migration.target.get(field.target) != field.target_value
    return f"set `{field.target}={value_text(field.target_value)}`" if is_wrong or not is_there else None


def _is_written(migration: LaunchMigration, key: str) -> bool:
    return bool(migration.words_for(key)) or any(each.key == key for each in migration.target.settings)


def unreached(sources: Mapping[str, Source], files: Iterable[str], route: Route) -> Iterator[MigratedKey]:
    """Keys of the source alone that a script still contains, as in a branch that its own variables rule out."""
    for file in files:
        for number, line in enumerate(sources[file].lines, 1):
            for found in re.finditer(r"(?<![\w.${-])(\w+(?:\.\w+)+)=", re.sub(r"(?:^|\s)#.*", "", line)):
                key = found[1]
                if default_value(route.source, key) is not ABSENT and default_value(route.target, key) is ABSENT:
                    new = route.key(key)
                    there = f"calls it `{new}`" if new != key else "has no default for it"
                    reason = f"no launch that verlc followed uses it, so it is unchanged; {route.target.id} {there}"
                    if new != key or not (route.is_open(key) or route.is_unlisted(key)):
                        place = Position(file, number, found.start() + 1, len(key))
                        yield noted(key, None, "informational", reason, place)
