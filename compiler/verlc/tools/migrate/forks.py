"""What a job loses with its fork: the fork's own keys, and the code behind them."""

from verlc.core.trees import ABSENT, key_and_sections
from verlc.tools.migrate.launch import LaunchMigration, MigratedKey, noted
from verlc.tools.migrate.route import Route
from verlc.upstream.catalog import default_value
from verlc.upstream.detect import Choice
from verlc.upstream.detect.fork_code import differing_parts, fork_code, list_parts
from verlc.upstream.lower.forks import added_keys, defaults_of
from verlc.upstream.profiles.history import releases_with
from verlc.upstream.profiles.release import KeyClass

_SWITCHES = ("enable", "enabled")


def is_own(key: str, route: Route) -> bool:
    """A fork between two releases has keys that its base lacks, and that are upstream's all the same."""
    return key in added_keys(route.source) and not releases_with(key, route.source.system)


def loss_of(key: str, migration: LaunchMigration) -> tuple[KeyClass, str]:
    """The class and the reason, where the target lacks a key that the fork has added or changed."""
    config, lacks = migration.source, f"it sets a feature of the fork, which {migration.route.target.id} lacks"
    switches = [config.get(f"{section}.{name}") for section in key_and_sections(key) for name in _SWITCHES]
    if config.get(key) in (None, False) or False in switches:
        return "approximate", f"{lacks}; it seems to be off in this job"
    return "unsupported", f"{lacks}; port the fork's code, and give that checkout to --to"


def check_defaults(migration: LaunchMigration) -> None:
    """A fork's feature may be on without a word in the script."""
    route, source = migration.route, migration.source
    if route.source.base is None:
        return
    stock = defaults_of(route.source.base)
    for key, default in defaults_of(route.source).items():
        is_forks = is_own(key, route) or stock.get(key, default) != default
        is_lost = default_value(route.target, route.key(key)) is ABSENT
        if is_forks and is_lost and key in source.values and key not in migration.fields:
            migration.note(key, *loss_of(key, migration))


def left_behind(source: Choice, target: Choice) -> list[MigratedKey]:
    if not (code := fork_code(source)) or not (lost := differing_parts(code, fork_code(target))):
        return []
    reason = f"the job runs a fork, and {target.profile.id} does not have its changes to {list_parts(lost)}"
    return [noted("fork", None, "approximate", reason)]
