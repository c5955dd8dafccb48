"""The steps that verl and EasyR1 share, under different keys."""

from __future__ import annotations

import math

from verlc.core.unknown import PLACEHOLDER
from verlc.upstream.lower import paths
from verlc.upstream.lower.state import Lowering, Verdict


def put_basics(job: Lowering, layout: str, sampler: str, model: str) -> None:
    """`sampler` and `model` are the system's sections for those."""
    job.put("data.layout", layout)
    job.put("reward.signature", layout)
    for key, target in job.overlay.copies.items():
        job.copy(key, target)
    put_label(job, "name", "trainer.experiment_name")
    _put_seed(job, "data.seed", "data.seed", "order of rows")
    _put_seed(job, "sampling.seed", f"{sampler}.seed", "samples")
    put_positive(job, "sampling.top_k", f"{sampler}.top_k")

    key = "trainer.critic_warmup"
    why = "steps count from 1, and the actor learns from this one on"
    job.put("schedule.frozen_iterations", max(0, job.whole(key) - 1), key, kind="conformant", why=why)
    key = f"{model}.enable_gradient_checkpointing"
    # True is upstream's default, so it does not say that the job needs it.
    if not job.get(key):
        job.recipe["placement.gradient_checkpointing"] = False
    why = "the runtime recomputes layers if memory is short" if job.get(key) else "the runtime recomputes no layer"
    job.note(key, Verdict("lowered", why, "placement.gradient_checkpointing"))


def put_choice(job: Lowering, target: str, key: str, table: str) -> str:
    name = job.choice(key, table)
    if name == job.get(key):
        job.put(target, name, key)
    else:
        job.put(target, name, key, kind="conformant", why=f"the same maths, which a recipe calls `{name}`")
    return name


def put_positive(job: Lowering, target: str, key: str) -> None:
    """A count that upstream turns off with null, 0 or -1."""
    count = 0 if job.get(key) is None else job.whole(key)
    if count > 0:
        job.put(target, count, key)
    else:
        job.put(target, None, key, kind="conformant", why="it is off, which a recipe writes as null")


def put_cap(job: Lowering, target: str, key: str, zero_is_off: bool = False) -> None:
    """A bound that upstream turns off with infinity."""
    cap = job.number(key)
    if cap == math.inf or (zero_is_off and cap == 0):
        job.put(target, None, key, kind="conformant", why="no limit, which a recipe writes as null")
    else:
        job.put(target, cap, key)


def put_batches(job: Lowering, batch_key: str, update_key: str) -> None:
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
        uneven = job.overlay.dialect.uneven_batch
        reason = f"{update} does not divide the batch of {batch}: {uneven}; the runtime's last update is smaller"
        job.note(update_key, Verdict("approximate", reason))


def put_kl(job: Lowering, place: str, coef_key: str, estimator_key: str, *switches: str) -> None:
    """A KL term at `kl.in_loss` or `kl.in_reward`, which the `switches` have turned on."""
    for switch in switches:
        job.note(switch, Verdict("conformant", f"KL is in the {place.removeprefix('kl.in_')}", place))
    job.put(f"{place}.coef", job.number(coef_key), coef_key, *(key for key in switches if not job.known(key)))
    put_choice(job, f"{place}.estimator", estimator_key, "kl")


def put_kl_controller(job: Lowering, type_key: str, target_key: str, horizon_key: str) -> None:
    kind = job.choice(type_key, "kl_controller")
    job.put("kl.in_reward.adaptive", None, type_key, kind="conformant", why=f"the coefficient is {kind}")
    if kind == "adaptive":
        job.copy(target_key, "kl.in_reward.adaptive.target")
        job.copy(horizon_key, "kl.in_reward.adaptive.horizon")


def _put_seed(job: Lowering, target: str, key: str, outcome: str) -> None:
    if job.get(key) is None:
        job.note(key, Verdict("informational", "no seed is given, so the runtime's default applies", target))
    else:
        why = f"the same seed, though another generator makes the {outcome} differ from upstream's"
        job.put(target, job.whole(key), key, kind="conformant", why=why)


def put_label(job: Lowering, target: str, key: str) -> None:
    """A name for the run, without the parts of it that are unknown."""
    if key in job.settings and job.get(key) is not None:
        if label := PLACEHOLDER.sub("", str(job.get(key))).strip("-_./ ?"):
            job.recipe[target] = label
        job.verdicts.setdefault(key, Verdict("informational", "it names the run", target))


def put_critic_basics(job: Lowering, path_key: str, update_key: str, passes_key: str) -> None:
    """What the critic has in common with the actor is left null, so that it follows a later change."""
    paths.put_model(job, "critic.path", path_key)
    if job.recipe["critic.path"] == job.recipe["model.path"]:
        job.recipe["critic.path"] = None
        job.comments.pop("critic.path", None)
    for key, name in ((update_key, "prompts_per_update"), (passes_key, "passes")):
        job.put(f"critic.{name}", job.whole(key), key)
        if job.recipe[f"critic.{name}"] == job.recipe[f"schedule.{name}"]:
            job.recipe[f"critic.{name}"] = None
            job.comments.pop(f"critic.{name}", None)
