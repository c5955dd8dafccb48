"""The part of verl's dialect that describes the value model."""

from __future__ import annotations

from verlc.upstream.lower import common
from verlc.upstream.lower.overlay import Engine
from verlc.upstream.lower.state import Lowering, Verdict
from verlc.upstream.verl.lower.engine import CRITIC, put_lora, put_optimizer
from verlc.upstream.verl.lower.loss import NORMED, follow_micro_batches


def put_critic(job: Lowering, engine: Engine) -> None:
    if job.get(key := "critic.enable") is not None and not job.flag(key):
        job.reject(key, f"`gae` needs the critic, and `{key}` turns it off", "remove it, or choose another estimator")
    common.put_critic_basics(job, "critic.model.path", "critic.ppo_mini_batch_size", "critic.ppo_epochs")
    job.copy("critic.cliprange_value", "critic.value_clip")
    put_lora(job, engine, CRITIC)
    put_optimizer(job, engine, CRITIC)
    mode = common.put_choice(job, "critic.aggregation", key := "critic.loss_agg_mode", "aggregation")
    if job.has_legacy_workers and job.known(key):
        follow_micro_batches(job, "critic", mode, "critic.aggregation")
    shared = {"critic.shuffle": "schedule.shuffle_updates"}
    # No other aggregation reads the factor.
    if mode == NORMED or not job.known(key):
        shared["critic.loss_scale_factor"] = "loss.scale_tokens"
    for key, target in shared.items():
        if (job.get(key) or None) != (job.recipe.get(target) or None):
            job.note(
                key, Verdict("approximate", "the runtime's critic takes this setting from the actor"), spread=False
            )
