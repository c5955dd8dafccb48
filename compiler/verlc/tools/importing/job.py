"""One job taken through lowering: its status, its recipe and the verdict on each key."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from verlc.core.diagnostics import Diagnostic
from verlc.core.errors import VerlcError
from verlc.core.trees import nest
from verlc.lint.job import Job
from verlc.recipe.fields import owning_key, recipe_fields
from verlc.recipe.model import RECIPE_FORMAT
from verlc.recipe.problems import NEEDS_VALUE, validate_tree
from verlc.tools.importing.caveats import caveats_of, foreign_trainer, unapplied_words
from verlc.upstream.config import Config
from verlc.upstream.dialect import dialect_of
from verlc.upstream.lower.classify import apply_limits, list_fields
from verlc.upstream.lower.report import ClassifiedKey, Status
from verlc.upstream.lower.state import Files, Lowerer, Lowering
from verlc.upstream.profiles import Profile
from verlc.upstream.targets import Target

_ALL_FILES = Files()
_HOW_IT_WAS_SAVED = ("crlf-line-endings", "byte-order-mark")


@dataclass(frozen=True)
class Import:
    status: Status
    profile: Profile | None
    diagnostics: list[Diagnostic]
    fields: list[ClassifiedKey] = field(default_factory=list)
    recipe: dict[str, Any] | None = None
    """Nested, with `???` or a placeholder where input is needed. None unless the status allows a recipe."""
    comments: dict[str, str] = field(default_factory=dict)
    """What to give, by the recipe key that needs it."""
    caveats: list[str] = field(default_factory=list)
    """Why the recipe's maths may not be the job's."""
    values: dict[str, Any] = field(default_factory=dict)
    """By dotted key, as much of the job as a recipe can hold, even if the rest is unsupported."""


def import_job(job: Job, files: Files = _ALL_FILES) -> Import:
    """Lower the job's one launch."""
    target = job.only_target()
    if target and is_other_program(job, target):
        raise VerlcError(
            f"{job.input or 'the job'} starts `{target.launch.module}`, which is not a trainer that verlc can import",
            "a recipe describes RL training; import a job for `verl.trainer.main_ppo` or EasyR1's `verl.trainer.main`",
        )
    if not target or not target.config:
        return Import("invalid", target.choice.profile if target and target.choice else None, job.diagnostics)
    profile = target.config.profile
    lowering = lower_config(target.config, job.analysis.unknowns, files)
    tree = nest({"recipe_format": RECIPE_FORMAT, **lowering.recipe})
    _reject_bad_values(lowering, tree)

    fields = [*list_fields(lowering), *foreign_trainer(lowering)]
    doubts = config_errors(job)
    fields += [] if doubts else unapplied_words(lowering, target.config)
    caveats = list(caveats_of(lowering, target.choice))
    classes = {entry.kind for entry in fields}
    diagnostics = _with_meaningless(job, lowering)
    if doubts or lowering.meaningless:
        return Import("invalid", profile, diagnostics, fields, caveats=caveats)
    if "unsupported" in classes:
        return Import("unsupported", profile, diagnostics, fields, caveats=caveats, values=lowering.recipe)
    status: Status = "needs-input" if "needs-input" in classes else "ready"
    order = list(recipe_fields())
    comments = dict(sorted(lowering.comments.items(), key=lambda item: order.index(owning_key(item[0]))))
    return Import(status, profile, diagnostics, fields, tree, comments, caveats, lowering.recipe)


def config_errors(job: Job) -> list[Diagnostic]:
    """Those that leave the config in doubt. Windows line endings stop bash, but verlc can still read the script."""
    return [found for found in job.load_errors if found.code not in _HOW_IT_WAS_SAVED]


def is_other_program(job: Job, target: Target) -> bool:
    """Whether the launch is of SFT, generation or a module that cannot be read, as opposed to an RL trainer."""
    if target.config:
        return target.config.role == "other"
    is_trainer = target.choice and target.launch.module == target.choice.profile.module
    return not (is_trainer or job.load_errors or any(found.code == "config-unseen" for found in job.diagnostics))


def lower_config(config: Config, unknowns: Mapping[str, str], files: Files = _ALL_FILES) -> Lowering:
    lowering = Lowering(config, unknowns, files)
    apply_limits(lowering)
    lowerer: Lowerer = dialect_of(config.profile).lowerer
    lowerer.lower(lowering)
    return lowering


def _reject_bad_values(lowering: Lowering, tree: dict[str, Any]) -> None:
    """Report each problem of the recipe at the upstream key that its value came from."""
    for problem in validate_tree(tree)[1]:
        if problem.rule is NEEDS_VALUE or not (keys := lowering.keys_of.get(problem.key)):
            continue
        if keys[0] in lowering.verdicts and lowering.verdicts[keys[0]].kind == "unsupported":
            continue
        lowering.reject(keys[0], problem.message.replace(f"`{problem.key}`", f"`{keys[0]}`"))


def _with_meaningless(job: Job, lowering: Lowering) -> list[Diagnostic]:
    """One mistake gives one diagnostic, so a key that upstream's checks already report is left to them."""
    faulted = {key for found in job.diagnostics if found.severity == "error" for key in found.keys}
    faulted |= lowering.config.doubtful
    faulted |= {key for key, origin in lowering.config.origins.items() if not faulted.isdisjoint(origin.follows)}
    faulted |= {new for new, old in lowering.written_as.items() if old in faulted}
    return [*job.diagnostics, *(found for key, found in lowering.meaningless.items() if key not in faulted)]
