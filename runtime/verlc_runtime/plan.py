"""How much work a recipe is, worked out without a model."""

from dataclasses import dataclass
from math import ceil

from pydantic import BaseModel, ConfigDict

from verlc.core.errors import MissingExtraError, VerlcError
from verlc.recipe.local import absent_files
from verlc.recipe.model import Recipe, Schedule
from verlc_runtime.data.files import MissingDataError, count_rows, find_files


class Plan(BaseModel):
    """A count that cannot be known is None."""

    model_config = ConfigDict(strict=True, frozen=True)

    prompts: int | None
    iterations: int | None
    trajectories: int | None
    actor_updates: int | None
    critic_updates: int | None


@dataclass(frozen=True)
class Forecast:
    plan: Plan
    upper_bound: bool
    """The counts fall if enough prompts turn out to be too long."""
    notes: list[str]


def plan_run(recipe: Recipe, prompts: int | None) -> Plan:
    schedule = recipe.schedule
    if recipe.validation and recipe.validation.only:
        return Plan(prompts=prompts, iterations=0, trajectories=0, actor_updates=0, critic_updates=0)
    if prompts is not None and prompts < schedule.prompts_per_iteration:
        raise VerlcError(
            f"`schedule.prompts_per_iteration` is {schedule.prompts_per_iteration}, "
            f"but only {prompts} can be drawn from {', '.join(recipe.data.train)}",
            "lower `schedule.prompts_per_iteration`, or add rows",
        )
    if prompts is not None:
        iterations = count_iterations(schedule, prompts)
    elif _length_is_fixed(schedule):
        iterations = count_iterations(schedule, schedule.prompts_per_iteration)
    else:
        unknown = None if recipe.active_critic else 0
        return Plan(prompts=None, iterations=None, trajectories=None, actor_updates=None, critic_updates=unknown)
    return Plan(
        prompts=prompts,
        iterations=iterations,
        trajectories=iterations * schedule.prompts_per_iteration * recipe.sampling.samples_per_prompt,
        actor_updates=max(0, iterations - schedule.frozen_iterations) * _updates_per_iteration(schedule),
        critic_updates=iterations * _updates_per_iteration(critic_schedule(recipe)) if recipe.active_critic else 0,
    )


def _updates_per_iteration(schedule: Schedule) -> int:
    return schedule.passes * ceil(schedule.prompts_per_iteration / schedule.prompts_per_update)


def critic_schedule(recipe: Recipe) -> Schedule:
    own = recipe.critic.model_dump(include={"prompts_per_update", "passes"}, exclude_none=True) if recipe.critic else {}
    return recipe.schedule.model_copy(update=own)


def count_iterations(schedule: Schedule, prompts: int) -> int:
    by_epochs = schedule.epochs and schedule.epochs * (prompts // schedule.prompts_per_iteration)
    return min(limit for limit in (by_epochs, schedule.max_iterations) if limit is not None)


def _length_is_fixed(schedule: Schedule) -> bool:
    """Any data that fills one batch gives an iteration per epoch, so enough epochs always reach the limit."""
    limit = schedule.max_iterations
    return limit is not None and (schedule.epochs is None or schedule.epochs >= limit)


def forecast(recipe: Recipe) -> Forecast:
    """The plan as far as the files at hand decide it. Prompts are counted, not tokenised."""
    data, schedule = recipe.data, recipe.schedule
    notes = [f"`{key}`: {place} does not exist" for key, place in absent_files(recipe) if key != "data.train"]
    try:
        rows = sum(map(count_rows, find_files(data.train, download=False)))
    except (MissingDataError, MissingExtraError) as error:
        notes.append(f"the number of prompts is unknown: {error.message}")
        if schedule.max_iterations and not _length_is_fixed(schedule):
            notes.append(f"training ends by iteration {schedule.max_iterations}, sooner if the epochs run out")
        return Forecast(plan_run(recipe, None), upper_bound=False, notes=notes)
    upper_bound = data.overlong == "drop" and not _length_is_fixed(schedule)
    if upper_bound:
        notes.append(f"the counts are upper bounds: prompts over {data.max_prompt_tokens} tokens will be dropped")
    return Forecast(plan_run(recipe, min(rows, data.max_rows or rows)), upper_bound, notes)
