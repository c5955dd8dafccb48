"""The keys that the user set: their new names, their prefixes, and those that the target lacks or ignores."""

from collections.abc import Iterator

from verlc.core.diagnostics import errors_in
from verlc.core.trees import ABSENT, MISSING
from verlc.lint.errors import shown
from verlc.lint.rules.ignored.known_keys import DEAD_KEY, OVERWRITTEN_KEY, is_harmless, is_revived, why_ignored
from verlc.lint.rules.ignored.user_settings import UserSettings
from verlc.tools.migrate import forks
from verlc.tools.migrate.launch import KeyEdit, LaunchMigration, MigratedKey
from verlc.tools.migrate.rules import listed_for
from verlc.upstream.catalog import default_value
from verlc.upstream.config import Setting
from verlc.upstream.dialect import dialect_of
from verlc.upstream.profiles.history import explain_absence
from verlc.upstream.profiles.release import KeyClass

_UNREAD = (DEAD_KEY, OVERWRITTEN_KEY)


def rename(migration: LaunchMigration) -> None:
    route = migration.route
    for field in list(migration.remaining()) if migration.source.role != "other" else ():
        if (new := route.key(field.key)) != field.key:
            migration.rename(field, new, "exact", f"it has another name in {route.target.id}")


def choose_engine(migration: LaunchMigration) -> list[str]:
    """The flags that take the place of a config group which the target lacks."""
    target = migration.route.target
    group = target.release.get("engine_group")
    if migration.source.role != "trainer" or group is None or group not in migration.settings:
        return []
    field, engines = migration.fields[group], dialect_of(target).composer.engine_words(target)
    words = next((words for name, words in engines.items() if name == field.value), None)
    if words is None:
        migration.note(group, "unsupported", f"{target.id} has no engine `{shown(field.value)}`")
        return []
    if default_value(target, group) is not ABSENT and (not words or words[-1].startswith(f"{group}=")):
        return []
    primary = words[0].partition("=")[2] if words else target.release["primary"]
    migration.remove(field, "exact", f"{target.id} chooses this engine by its config, `{primary}`")
    return words


def fix_prefixes(migration: LaunchMigration) -> None:
    """Give each word the prefix that Hydra now needs, and take out what the target has no place for."""
    route = migration.route
    absent: dict[str, MigratedKey] = {}
    is_stock_now = f"{route.target.id} has it among its defaults, so the `+` goes"
    for found in migration.diagnostics:
        key = found.keys[0] if found.keys else ""
        if not (fields := list(migration.remaining(key))) or found.severity != "error":
            continue
        takes_plus = route.is_unlisted(key) or (found.fix is not None and found.fix.to == f"+{key}")
        if found.code == "key-exists":
            _change_sign(migration, fields, key, "", is_stock_now)
        elif found.code == "unknown-key" and takes_plus:
            _change_sign(migration, fields, key, "+", f"{route.target.id} has no default for it, so it takes a `+`")
        elif found.code in ("unknown-key", "unknown-field", "cannot-delete"):
            absent |= {field.key: field for field in fields}
    # Hydra lets a file, or `++`, add any key, so these raise no error.
    added = {setting.key for setting in migration.target.settings if setting.action == "add"}
    for field in migration.remaining() if migration.source.role == "trainer" else ():
        is_lost = field.target in added and migration.settings[field.key].action == "set" and field.action != "changed"
        if is_lost and field.target and not (route.is_unlisted(field.target) or route.is_open(field.target)):
            absent[field.key] = field
    # Nor does a `+` on a default of null, which would hide a later rename.
    with_plus = {word.text[1:].partition("=")[0] for word in migration.launch.words if word.text[:1] == "+"}
    for setting in migration.target.settings:
        fields = [field for field in migration.remaining(setting.key) if migration.settings[field.key].action == "add"]
        if fields and setting.action == "set" and setting.key in with_plus:
            _change_sign(migration, fields, setting.key, "", is_stock_now)
    for field in absent.values():
        migration.remove(field, *_loss_of(migration, field))


def _change_sign(migration: LaunchMigration, fields: list[MigratedKey], key: str, sign: str, reason: str) -> None:
    migration.pending.append(KeyEdit("rename", key, key, sign))
    for field in fields:
        if field.action == "kept":
            migration.note(field.key, "exact", reason, action="changed")


def _loss_of(migration: LaunchMigration, field: MigratedKey) -> tuple[KeyClass, str]:
    """What it means to go without a key."""
    route, setting = migration.route, migration.settings[field.key]
    lacks = f"{route.target.id} has no such key"
    if setting.action != "delete" and (forks.is_own(field.key, route) or is_revived(field.key, migration.source)):
        return forks.loss_of(field.key, migration) if route.source.base else ("unsupported", lacks)
    if setting.action == "delete" or field.key.endswith("._target_"):
        return "informational", lacks
    is_unread = any(found.code == "unread-key" and field.key in found.keys for found in migration.faults)
    is_stale = setting.action == "add" and migration.source.is_stock and _is_outdated(field.key, migration)
    if is_unread or is_stale or why_ignored(setting, migration.written):
        return "ignored-upstream", f"{lacks}, and in {route.source.id} it has no effect on this job"
    if _restates_default(migration, field):
        return "informational", f"{lacks}; the value is only {(route.source.base or route.source).id}'s default"
    if entry := listed_for("absent", migration, field.key):
        return entry["kind"], f"{lacks}; {entry['says']}"
    return "unsupported", f"{lacks}, and verlc knows of none that does its job"


def _restates_default(migration: LaunchMigration, field: MigratedKey) -> bool:
    """The release's own, since a default that a fork has changed is a choice like any other."""
    source = migration.route.source
    default = default_value(source.base or source, field.key)
    return default is not ABSENT and default in (field.value, migration.settings[field.key].value)


def _is_outdated(key: str, migration: LaunchMigration) -> bool:
    absence = explain_absence(key, migration.route.source)
    return absence is not None and not absence.sentence.startswith("added")


def follow_defaults(migration: LaunchMigration) -> None:
    """A dumped config lists the source's default classes and nulls, which must become the target's."""
    refused = {found.keys[0] for found in errors_in(migration.diagnostics) if found.keys}
    for field in list(migration.remaining()):
        is_filler = field.key.endswith("._target_") or (field.value is None and field.target in refused)
        if field.target and is_filler and _restates_default(migration, field):
            new = default_value(migration.route.target, field.target)
            if new not in (ABSENT, MISSING, field.value):
                reason = "it was the default, and is now the target's"
                migration.set(field.key, field.target, new, "informational", reason)


def drop_revived(migration: LaunchMigration) -> None:
    """A key that the source ignores would change the run if the target acted on it."""
    there, source = UserSettings(migration.target), migration.route.source.id
    for field, old, new in _with_values(migration, there) if migration.source.is_stock else ():
        before = why_ignored(old, migration.written)
        is_lost = before and before.rule in _UNREAD and not is_harmless(before, old, migration.written)
        if is_lost and not why_ignored(new, there):
            reason = f"{source} ignores it, but {migration.route.target.id} would not; put it back if you meant it"
            migration.remove(field, "ignored-upstream", reason)


def move_unread(migration: LaunchMigration) -> None:
    """A key that acts in the source, and that the target accepts but ignores."""
    there, release = UserSettings(migration.target), migration.route.target.id
    for field, old, new in _with_values(migration, there):
        if not (ignored := why_ignored(new, there)) or ignored.rule not in _UNREAD:
            continue
        harmless, twin = is_harmless(ignored, new, there), ignored.twin_of(new.key)
        if why_ignored(old, migration.written) and not is_revived(field.key, migration.source):
            migration.note(field.key, "ignored-upstream", "it has no effect on this job in either release")
        elif twin and "rename" in ignored.entry and not harmless:
            is_exact = ignored.entry["rename"] == "safe"
            reason = f"{release} reads `{twin}` instead" + ("" if is_exact else ", which may act more widely")
            migration.rename(field, twin, "exact" if is_exact else "approximate", reason)
        else:
            kind: KeyClass = "informational" if harmless or _restates_default(migration, field) else "approximate"
            migration.note(field.key, kind, f"in {release} it {ignored.predicate(new.key, migration.target)}")


def _with_values(migration: LaunchMigration, there: UserSettings) -> Iterator[tuple[MigratedKey, Setting, Setting]]:
    """The user's keys that have a value in both releases, each with its setting in the source and in the target."""
    for field in list(migration.remaining()):
        if field.key in migration.source.values and field.target and field.target in there.config.values:
            yield field, migration.settings[field.key], Setting(field.target, field.target_value, None)
