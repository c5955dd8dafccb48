"""The steps of lowering that need more than a row, and that the systems share."""

from verlc.upstream.lower.state import Lowering
from verlc.upstream.rows import lower_rows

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
    if update > batch:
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
