"""One job taken through lowering: its status, its recipe and the verdict on each key."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from verlc.core.diagnostics import Diagnostic
from verlc.core.errors import VerlcError
from verlc.recipe.model import RECIPE_FORMAT
from verlc.recipe.problems import NEEDS_VALUE, validate_tree
from verlc.tools.importing.caveats import caveats_of, foreign_trainer, unapplied_words
from verlc.upstream.config import Config
from verlc.upstream.easyr1.lower import lower_easyr1
from verlc.upstream.lower.classify import Field, apply_limits, list_fields
from verlc.upstream.lower.moves import nest
from verlc.upstream.lower.report import Status
from verlc.upstream.lower.state import Files, Lowering
from verlc.upstream.profiles import Profile
from verlc.upstream.verl.lower import lower_verl

if TYPE_CHECKING:
    from verlc.lint.job import Job, Target

_DIALECTS = {"verl": lower_verl, "easyr1": lower_easyr1}
_ALL_FILES = Files()
_HOW_IT_WAS_SAVED = ("crlf-line-endings", "byte-order-mark")


@dataclass(frozen=True)
class Import:
    status: Status
    profile: Profile | None
    diagnostics: list[Diagnostic]
    fields: list[Field] = field(default_factory=list)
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
    lowering = lower_config(target.config, job.reading.unknowns, files)
    tree = nest({"recipe_format": RECIPE_FORMAT, **lowering.recipe})
    _reject_bad_values(lowering, tree)

    fields = [*list_fields(lowering), *foreign_trainer(lowering)]
    doubts = errors_that_cloud(job)
    fields += [] if doubts else unapplied_words(lowering, target.config)
    caveats = list(caveats_of(lowering, target.choice))
    classes = {entry.verdict.kind for entry in fields}
    diagnostics = _with_meaningless(job, lowering)
    if doubts or lowering.meaningless:
        return Import("invalid", profile, diagnostics, fields, caveats=caveats)
    if "unsupported" in classes:
        return Import("unsupported", profile, diagnostics, fields, caveats=caveats, values=lowering.recipe)
    status: Status = "needs-input" if "needs-input" in classes else "ready"
    return Import(status, profile, diagnostics, fields, tree, lowering.comments, caveats, lowering.recipe)


def errors_that_cloud(job: Job) -> list[Diagnostic]:
    """Those that leave the config in doubt. A script saved on Windows stops bash, and is read as its clean twin."""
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
    _DIALECTS[config.profile.system](lowering)
    return lowering


def _reject_bad_values(lowering: Lowering, tree: dict[str, Any]) -> None:
    """Say of an upstream key what the recipe's own checks say of its target."""
    for problem in validate_tree(tree)[1]:
        if problem.rule is NEEDS_VALUE or not (keys := lowering.keys_of.get(problem.key)):
            continue
        if keys[0] in lowering.verdicts and lowering.verdicts[keys[0]].kind == "unsupported":
            continue
        lowering.reject(keys[0], problem.message.replace(f"`{problem.key}`", f"`{keys[0]}`"))


def _with_meaningless(job: Job, lowering: Lowering) -> list[Diagnostic]:
    """One mistake gives one diagnostic, so a key that upstream's checks already fault is left to them."""
    faulted = {key for found in job.diagnostics if found.severity == "error" for key in found.keys}
    faulted |= lowering.config.doubtful
    faulted |= {key for key, origin in lowering.config.origins.items() if not faulted.isdisjoint(origin.follows)}
    faulted |= {new for new, old in lowering.written_as.items() if old in faulted}
    return [*job.diagnostics, *(found for key, found in lowering.meaningless.items() if key not in faulted)]
