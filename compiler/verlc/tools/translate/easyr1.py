"""Raising to EasyR1."""

from __future__ import annotations

import math

from verlc.tools.diff.stand_ins import HERE
from verlc.tools.translate import common
from verlc.tools.translate.data import put_easyr1_data
from verlc.tools.translate.rewards import declared_type, reward_file
from verlc.tools.translate.state import Raising
from verlc.upstream.easyr1.lower import ACTOR, MODEL, ROLLOUT

CHAT_TEMPLATE = "chat_template.jinja"


def raise_to_easyr1(job: Raising) -> None:
    put_easyr1_data(job)
    _put_reward(job)
    common.put_basics(job, ROLLOUT, MODEL)
    _put_model(job)
    _put_prompts(job)
    _put_objective(job)
    _put_kl(job)
    if job.uses("filter"):
        _put_filter(job)
    _put_optimizer(job)
    _put_schedule(job)
    _put_validation(job)
    job.copy("checkpoints.every", "trainer.save_freq")
    job.copy("checkpoints.keep", "trainer.save_limit")
    common.put_requirements(job)


def _put_reward(job: Raising) -> None:
    if job.uses("reward.model"):
        job.refuse("reward.model", "it has no reward models")
    elif function := reward_file(job):
        job.set("worker.reward.reward_function", function, "reward.function", "reward.signature")
        if key := job.overlay.keys.get("reward_type"):
            job.set(key, "batch" if "reward.function" in job.stand_ins else declared_type(function))


def _put_model(job: Raising) -> None:
    job.copy("model.path", f"{MODEL}.model_path")
    job.copy("model.lora.rank", f"{MODEL}.lora.rank")
    if f"{MODEL}.lora.rank" not in job.values:
        return
    alpha, targets = job.get("model.lora.alpha"), job.get("model.lora.target_modules")
    job.set(f"{MODEL}.lora.alpha", round(alpha) if isinstance(alpha, float) else alpha, "model.lora.alpha")
    targets = ",".join(targets) if isinstance(targets, list) else targets
    job.set(f"{MODEL}.lora.target_modules", targets, "model.lora.target_modules")
    if isinstance(job.get(source := "model.lora.exclude_modules"), list):
        job.refuse(source, "it takes one regular expression")
    else:
        job.copy(source, f"{MODEL}.lora.exclude_modules")


def _put_prompts(job: Raising) -> None:
    fate = job.known("data.overlong")
    job.set("data.filter_overlong_prompts", fate == "drop", "data.overlong")
    if fate == "keep-end":
        job.approximate("in EasyR1 an overlong prompt keeps its start, and not its end", "data.overlong")
    if template := job.get("data.chat_template"):
        if not job.overlay.dialect.chat_template_is_text:
            job.files[CHAT_TEMPLATE], template = job.known("data.chat_template"), f"{HERE}/{CHAT_TEMPLATE}"
            job.stand_in(CHAT_TEMPLATE, "data.chat_template")
        job.set("data.override_chat_template", template, "data.chat_template")


def _put_objective(job: Raising) -> None:
    estimator, policy = job.known("advantage.estimator"), job.known("loss.policy")
    job.choose("advantage.estimator", "algorithm.adv_estimator", "estimator", {"remax": "remax_outcome"}.get(estimator))
    policy = "clipped" if policy == "importance_sampling" else policy
    if job.has(key := f"{ACTOR}.loss_type") or policy != "clipped":
        job.choose("loss.policy", key, "policy", policy)
    common.put_parameters(job, policy)
    common.put_clips(job, f"{ACTOR}.clip_ratio_low", f"{ACTOR}.clip_ratio_high", f"{ACTOR}.clip_ratio_dual")
    job.choose("loss.aggregation", f"{ACTOR}.loss_avg_mode", "aggregation")
    if job.uses(source := "loss.regulariser_aggregation"):
        reason = f"EasyR1 aggregates the KL term as it does the policy loss, and not as `{job.get(source)}`"
        job.approximate(reason, source)
    if estimator == "gae":
        job.refuse("advantage.estimator", "its critic is handed the wrong part of the config, and cannot train")
        job.refusals["critic"] = job.refusals["advantage.estimator"]


def _put_kl(job: Raising) -> None:
    places = [place for place in ("kl.in_loss", "kl.in_reward") if job.uses(place)]
    job.set("algorithm.disable_kl", not places, "kl", *places)
    if len(places) > 1:
        job.refuse("kl.in_reward", "it has KL in the loss or in the reward, and not in both")
    if places:
        job.set("algorithm.use_kl_loss", places[0] == "kl.in_loss", places[0])
        job.copy(f"{places[0]}.coef", "algorithm.kl_coef")
        job.choose(f"{places[0]}.estimator", "algorithm.kl_penalty", "kl")
    if job.uses(source := "kl.in_reward.adaptive"):
        job.set("algorithm.kl_type", "adaptive", source)
        job.copy(f"{source}.target", "algorithm.kl_target")
        job.copy(f"{source}.horizon", "algorithm.kl_horizon")


def _put_filter(job: Raising) -> None:
    metric = job.get("filter.metric")
    job.set("algorithm.online_filtering", True, "filter", "filter.keep")
    job.set("algorithm.filter_key", "overall" if metric == "score" else metric, "filter.metric")
    job.copy("filter.low", "algorithm.filter_low")
    job.copy("filter.high", "algorithm.filter_high")
    job.copy("filter.max_draws", "trainer.max_try_make_batch", -1)
    if job.get("filter.prompts_per_draw") != job.get("schedule.prompts_per_iteration"):
        job.copy("filter.prompts_per_draw", "data.mini_rollout_batch_size")
    if job.known("filter.keep") == "varied":
        low, high = (job.stock.get(f"algorithm.filter_{end}") for end in ("low", "high"))
        reason = (
            f"EasyR1 keeps the groups whose mean is between {low} and {high}, and not those whose metric varies; "
            "the two agree only for a metric of 0 or 1"
        )
        job.approximate(reason, "filter.keep", "filter.low", "filter.high")
    if job.get("filter.refill") != "whole-draws":
        reason = "EasyR1 draws whole batches until one is full, and discards the surplus"
        job.approximate(reason, "filter.refill", "filter.prompts_per_draw")


def _put_optimizer(job: Raising) -> None:
    section = f"{ACTOR}.optim"
    for name in ("lr", "betas", "weight_decay"):
        job.copy(f"optimizer.{name}", f"{section}.{name}")
    job.copy("optimizer.max_grad_norm", f"{ACTOR}.max_grad_norm", math.inf)
    job.copy("optimizer.warmup_iterations", f"{section}.lr_warmup_steps")
    job.copy("optimizer.warmup_ratio", f"{section}.lr_warmup_ratio")
    if job.has(key := f"{section}.lr_scheduler_type"):
        job.choose("optimizer.lr_schedule", key, "lr_schedule")
        job.copy("optimizer.min_lr_ratio", f"{section}.min_lr_ratio")


def _put_schedule(job: Raising) -> None:
    job.copy("schedule.prompts_per_iteration", "data.rollout_batch_size")
    job.copy("schedule.prompts_per_update", f"{ACTOR}.global_batch_size")
    job.copy("schedule.max_iterations", "trainer.max_steps")
    if not job.uses("schedule.max_iterations"):
        job.copy("schedule.epochs", "trainer.total_epochs")
    elif epochs := job.get("schedule.epochs"):
        reason = f"EasyR1 runs all {job.get('schedule.max_iterations')} iterations, even if {epochs} epochs end first"
        job.approximate(reason, "schedule.epochs")
    if job.get("schedule.shuffle_updates"):
        job.approximate("EasyR1 takes the mini-batches in the same order in every pass", "schedule.shuffle_updates")


def _put_validation(job: Raising) -> None:
    """EasyR1 validates with the training sampler, patched, and needs `n` in the patch."""
    common.put_validation_times(job, "trainer.val_generations_to_log")
    job.copy("validation.every", "trainer.val_freq")
    patch = f"{ROLLOUT}.val_override_config"
    job.set(f"{patch}.n", job.get("validation.samples_per_prompt") or 1, "validation.samples_per_prompt")
    if not job.uses("validation"):
        job.approximate("EasyR1 always validates at the end, here on the training data", "validation")
        return
    for name in ("temperature", "top_p", "top_k") if job.get("validation.temperature") else ("temperature",):
        if job.get(source := f"validation.{name}") != job.get(f"sampling.{name}"):
            job.set(f"{patch}.{name}", job.meaning.get(source, -1), source)
    if not job.get("validation.at_end"):
        job.approximate("EasyR1 always validates at the end", "validation.at_end")
