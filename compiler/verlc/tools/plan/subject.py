"""The job that a plan is about: a recipe, and for an upstream job also its own placement."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from verlc.core.errors import VerlcError
from verlc.core.trees import MISSING, flatten
from verlc.recipe.fields import owning_key, recipe_fields
from verlc.recipe.model import RECIPE_FORMAT, Recipe
from verlc.recipe.problems import validate_tree
from verlc.tools.plan.layout import Layout, Pieces

if TYPE_CHECKING:
    from verlc.lint.job import Job

_NAMES = ("model.path", "critic.path", "reward.function", "reward.model.path")
_NOT_ON_THE_PAGE = ("data.train", "data.image_dir", "data.prompt_template", "validation", "logging", "reward.kwargs")
_STAND_INS: dict[str, Any] = {
    "model.path": "unknown",
    "data.train": ["unknown.parquet"],
    "validation.data": ["unknown.parquet"],
    "sampling.samples_per_prompt": 2,
    "schedule.prompts_per_iteration": 1,
    "schedule.prompts_per_update": 1,
    "schedule.max_iterations": 1,
    **{f"{owner}.lora.{name}": 1 for owner in ("model", "critic") for name in ("rank", "alpha")},
    **{f"kl.{place}.coef": 0.0 for place in ("in_loss", "in_reward")},
    **{f"kl.{place}.estimator": "k1" for place in ("in_loss", "in_reward")},
}


@dataclass(frozen=True)
class Subject:
    recipe: Recipe
    unknown: frozenset[str] = frozenset()
    """The recipe's keys that hold a stand-in, since the job leaves them open. Nothing may be shown of them."""
    job: Job | None = None
    layout: Layout | None = None
    notes: list[str] = field(default_factory=list)
    mean_tokens: int | None = None
    """Of a prompt with its response, if the user knows it."""

    def knows(self, *keys: str) -> bool:
        """Whether these keys or sections are the job's own throughout."""
        pairs = ((f"{key}.", f"{other}.") for key in keys for other in self.unknown)
        return not any(one.startswith(other) or other.startswith(one) for one, other in pairs)

    @cached_property
    def values(self) -> dict[str, Any]:
        """The recipe by dotted key, with the critic's defaults if it has one."""
        critic = self.recipe.active_critic
        return flatten({**self.recipe.model_dump(), "critic": critic and critic.model_dump()})

    @property
    def gpus(self) -> int | None:
        """The learner's."""
        return self.layout.gpus if self.layout else self.recipe.placement.workers

    @property
    def length(self) -> int:
        return self.recipe.data.max_prompt_tokens + self.recipe.sampling.max_response_tokens

    @property
    def has_reference(self) -> bool:
        return bool(self.recipe.kl.in_loss or self.recipe.kl.in_reward)

    def sequences_in(self, name: str) -> int:
        """Those of one run of a pass: a mini-batch for the `actor` and the `critic`, and otherwise the whole step."""
        schedule, critic = self.recipe.schedule, self.recipe.active_critic
        sizes = {"actor": schedule.prompts_per_update, "critic": critic and critic.prompts_per_update}
        prompts = (sizes[name] or schedule.prompts_per_update) if name in sizes else schedule.prompts_per_iteration
        return min(prompts, schedule.prompts_per_iteration) * self.recipe.sampling.samples_per_prompt

    def upstream_pieces(self, name: str) -> Pieces | None:
        layout = self.layout
        return layout.pieces(name, self.sequences_in(name), self.length, self.mean_tokens) if layout else None


def subject_of(job: Job) -> Subject:
    """An upstream job has a plan even if our runtime cannot run it, or some of its values are unknown."""
    from verlc.tools.importing.job import is_other_program, lower_config

    name, target = job.input or "the job", job.only_target()
    if target and is_other_program(job, target):
        message = f"{name} starts `{target.launch.module}`, which is not an RL trainer"
        raise VerlcError(message, "a plan is for `verl.trainer.main_ppo` or EasyR1's `verl.trainer.main`")
    if job.load_errors or not (target and target.config):
        faults = [f"{found.position or name}: {found.message}" for found in job.load_errors or job.diagnostics]
        raise VerlcError("\n  ".join([f"{name} has no whole config", *faults[:3]]), "`verlc lint` shows each fault")
    lowering = lower_config(target.config, job.reading.unknowns)
    if lowering.meaningless:
        found = next(iter(lowering.meaningless.values()))
        raise VerlcError(f"{found.position or name}: {found.message}", found.help or "give it a value that makes sense")
    values = {"recipe_format": RECIPE_FORMAT, **lowering.recipe}
    # A name that hangs on a variable is still worth showing, as the script wrote it.
    values |= {key: job.reading.unknowns.restore(text) for key in _NAMES if isinstance(text := values.get(key), str)}
    # An import asks which reward was meant where verl would pass over the user's. A plan says what would run.
    passed_over = values.get("reward.function") == MISSING and "dead_reward" in lowering.overlay.keys
    if passed_over := passed_over and lowering.known(*lowering.keys_of["reward.function"]):
        values["reward.function"] = "by-data-source"
    recipe, unknown = _with_stand_ins(values, name)
    variants = ["legacy"] * lowering.has_legacy_workers + ["v1"] * lowering.has_v1_trainer
    missed = [key for key in sorted(unknown) if not key.startswith(_NOT_ON_THE_PAGE)] + [
        "reward.function"
    ] * passed_over
    notes = [lowering.comments.get(key) or f"`{key}` has no usable value" for key in missed]
    lacking = [verdict.feature for verdict in lowering.verdicts.values() if verdict.kind == "unsupported"]
    if features := ", ".join(dict.fromkeys(filter(None, lacking))):
        notes.append(f"the plan leaves out {features}")
    if target.config.partial:
        notes.append("a word of the command is unknown, and could change any of this")
    return Subject(recipe, frozenset(unknown), job, Layout(target.config, variants), list(dict.fromkeys(notes)))


def _with_stand_ins(values: dict[str, Any], name: str) -> tuple[Recipe, set[str]]:
    from verlc.upstream.lower.moves import nest

    unknown: set[str] = set()
    for _ in recipe_fields():
        recipe, problems = validate_tree(nest(values))
        if recipe:
            return recipe, unknown
        for problem in problems:
            key = owning_key(problem.key)
            # A required value with no stand-in takes its section with it.
            while key and key not in _STAND_INS and recipe_fields()[key].is_required():
                key = key.rpartition(".")[0]
            if not key:
                raise VerlcError(f"{name}: {problem.message}", "`verlc import` names the keys at fault")
            values = {other: value for other, value in values.items() if not f"{other}.".startswith(f"{key}.")}
            values |= {key: _STAND_INS[key]} if key in _STAND_INS else {}
            unknown.add(key)
    raise VerlcError(f"{name}: {problems[0].message}", "`verlc import` names the keys at fault")
