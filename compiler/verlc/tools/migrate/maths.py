"""Which pins a job needs in order to learn the same, as opposed to those that keep its speed, memory or logs."""

from collections.abc import Mapping
from dataclasses import replace

from verlc.core.source import unsaved
from verlc.core.trees import is_under
from verlc.recipe.normal import normalise
from verlc.tools.importing.job import lower_config
from verlc.tools.migrate.launch import KeyEdit, LaunchMigration
from verlc.tools.migrate.workspace import EditedJob, LaunchName
from verlc.tools.plan.planned_job import learned_micro_batches
from verlc.upstream.lower.classify import list_fields
from verlc.upstream.targets import Target


def needless_pins(edited: EditedJob, migrations: Mapping[LaunchName, LaunchMigration]) -> set[str]:
    """Takes out one pin after another, and puts back each that the job misses. Two pins may matter only together."""
    needless, wanted = set(), _meaning(edited, migrations)
    for key in dict.fromkeys(key for migration in migrations.values() for key in migration.pins):
        before = dict(edited.texts), list(edited.words)
        for migration in migrations.values():
            migration.pending += [KeyEdit("remove", key)] * (key in migration.pins)
        edited.apply_pending(migrations)
        edited.recheck(migrations)
        if before != (edited.texts, edited.words) and _meaning(edited, migrations) == wanted:
            needless.add(key)
        else:
            edited.texts, edited.words = before
            edited.reload()
            edited.recheck(migrations)
    return needless


def _meaning(edited: EditedJob, migrations: Mapping[LaunchName, LaunchMigration]) -> list[object]:
    with unsaved(edited.texts):
        return [_meaning_of(migration, edited) for migration in migrations.values()]


def _meaning_of(migration: LaunchMigration, edited: EditedJob) -> object:
    """The recipe, what no recipe holds, and what `lint` finds."""
    config = migration.current
    if config is None or config.role == "other":
        return config and config.values
    lowering = lower_config(config, edited.job.analysis.unknowns)
    recipe = normalise(lowering.recipe)
    beyond = [each for each in list_fields(lowering) if each.kind in ("approximate", "unsupported")]
    alone = replace(edited.job, targets=(Target(migration.launch, None, config),), faults=((),))
    return (
        {key: value for key, value in recipe.items() if not is_under(key, "placement", "logging", "checkpoints")},
        {each.key: (each.value, each.reason) for each in beyond},
        learned_micro_batches(alone),
        {(found.code, found.keys) for found in migration.diagnostics if found.severity != "info"},
    )
