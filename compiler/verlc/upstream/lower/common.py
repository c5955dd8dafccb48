"""The steps of lowering that need more than a row, and that the systems share."""

import re

from verlc.recipe.model.episodes import AGENTS
from verlc.recipe.problems import is_open
from verlc.upstream.lower.report import Verdict
from verlc.upstream.lower.state import Lowering
from verlc.upstream.rows import lower_rows

ENTITY_VARIABLE = "WANDB_ENTITY"
# Upstream has no key for it, so each fork names its own.
_ENTITY_KEY = re.compile(r"(.*\bwandb\w*[._]|trainer\.)(entity(_name)?|team(_name)?)", re.IGNORECASE)
OWN_AGENT = "an agent loop of its own"
OVERLONG_REASONS = {
    "drop": "overlong prompts are dropped",
    "keep-start": "an overlong prompt keeps its start",
    "keep-end": "an overlong prompt keeps its end",
}


def put_batches(job: Lowering, batch_key: str) -> None:
    update_key = job.key("schedule.prompts_per_update")
    batch, update = job.whole(batch_key), job.whole(update_key)
    job.put("schedule.prompts_per_iteration", batch, batch_key)
    why = "the same size; upstream's choice of rows for each update depends on its number of GPUs"
    job.put("schedule.prompts_per_update", update, update_key, why=why if batch > update else "the same value")
    if not job.known(batch_key, update_key) or min(batch, update) < 1:
        return
    if update > batch and not job.config.is_stock:
        # verl 0.2 has no check for this, and many forks start from it.
        why = f"it is more than the batch of {batch}, so the recipe takes the whole batch as one update"
        job.put("schedule.prompts_per_update", batch, update_key, kind="approximate", why=why)
    elif update > batch:
        message = f"`{update_key}` is {update}, more than the {batch} prompts of `{batch_key}`"
        job.reject(update_key, message, f"set it to {batch}, or to a divisor of that")
    elif batch % update:
        uneven = job.behaviour.uneven_batch
        reason = f"{update} does not divide the batch of {batch}: {uneven}; the runtime's last update is smaller"
        job.note(update_key, "approximate", reason)


def check_group_size(job: Lowering) -> None:
    key = job.key("sampling.samples_per_prompt")
    if job.recipe["advantage.estimator"] == "grpo_passk" and job.get(key) == 1:
        job.reject(key, f"`grpo_passk` compares two samples, and `{key}` is 1", "raise it")


def put_critic(job: Lowering) -> None:
    """What the critic has in common with the actor is left null, so that it follows a later change."""
    lower_rows(job, "critic")
    for name, section in (("path", "model"), ("prompts_per_update", "schedule"), ("passes", "schedule")):
        if job.recipe[f"critic.{name}"] == job.recipe[f"{section}.{name}"]:
            job.recipe[f"critic.{name}"] = None
            job.comments.pop(f"critic.{name}", None)


def put_validation(job: Lowering) -> None:
    if not job.flag(first := job.key("validation.before_training")):
        job.note(job.key("validation.only"), "ignored-upstream", f"it acts only with `{first}`")
        job.put("validation.only", False)
    lower_rows(job, "validation")


def check_agents(job: Lowering) -> None:
    """Those that the data's rows name."""
    has_turns = "episodes.default_agent" in job.recipe
    for agent, (key, row) in job.agents.items():
        if agent and agent not in AGENTS:
            reason = f"{row}, and the runtime has no such loop; write it as an `episodes.environment`"
            job.note(key, "unsupported", reason, feature=OWN_AGENT)
        elif not has_turns:
            reason = f"{row}; this job ignores the column, and the runtime does not, so remove it"
            job.note(key, "unsupported", reason, feature="rows that ask for tools in a job without any")


def put_entity(job: Lowering) -> None:
    """From a key, even one that nothing reads, or else from the variable that W&B itself reads."""
    keys = [key for key in job.config.values if _ENTITY_KEY.fullmatch(key)]
    exported = job.config.launch.exports.get(ENTITY_VARIABLE)
    given = [job.get(key) for key in keys]
    # Stock code reads only the variable.
    names = [exported, *given] if job.config.is_stock else [*given, exported]
    name = next((name for name in names if name and isinstance(name, str | int) and not is_open(name)), None)
    if name is not None:
        job.recipe["logging.entity"] = str(name)
    for key, value in zip(keys, given, strict=True):
        reason = f"{job.why_open(value)}, so W&B chooses the entity" if is_open(value) else "it names the W&B entity"
        job.verdicts[key] = Verdict("informational", reason, "logging.entity")
