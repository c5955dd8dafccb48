"""What a job loses with its fork: the fork's own keys, and the code behind them."""

from verlc.core.trees import ABSENT
from verlc.tools.migrate.launch import LaunchMigration, MigratedKey, noted
from verlc.tools.migrate.route import Route
from verlc.upstream.catalog import default_value
from verlc.upstream.detect import Choice
from verlc.upstream.detect.fork_code import differing_parts, fork_code, list_parts
from verlc.upstream.lower.forks import added_keys, defaults_of, is_upstreams, switches_of
from verlc.upstream.lower.report import NO_EFFECT_CLASSES, PLACEMENT_CLASSES
from verlc.upstream.profiles.release import KeyClass


def is_own(key: str, route: Route) -> bool:
    return key in added_keys(route.source) and not is_upstreams(key, route.source)


def loss_of(key: str, migration: LaunchMigration) -> tuple[KeyClass, str]:
    """The class and the reason, where the target lacks a key that the fork has added or changed."""
    config, lacks = migration.source, f"it sets a feature of the fork, which {migration.route.target.id} lacks"
    kind = migration.class_of(key)
    if kind in PLACEMENT_CLASSES:
        return "lowered", f"{lacks}; it bears on speed or memory, not on what is learned"
    if kind in NO_EFFECT_CLASSES:
        return "informational", f"{lacks}; it does not change what is learned"
    if config.get(key) is None or False in map(config.get, switches_of(key)):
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


def keep_earlier_behaviour(migration: LaunchMigration) -> None:
    """A fork from before a key existed behaves in one fixed way, which need not be the target's default."""
    if migration.route.source.base is None or migration.source.role == "other":
        return
    lowered = migration.lowered
    assumed = dict(lowered.table.before)
    if row := lowered.rows.get("kl.in_reward"):
        assumed[row.key] = "kl.in_reward.coef" in lowered.recipe
    for key, value in assumed.items():
        new = migration.route.key(key)
        if lowered.lacks(key) and key not in migration.fields and migration.target.values.get(new, value) != value:
            migration.set(key, new, value, "exact", "the fork is older than this key, and upstream then behaved so")
