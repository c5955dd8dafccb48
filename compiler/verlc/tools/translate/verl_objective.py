"""Raising the objective to verl: the estimator, the loss, KL, rollout correction and the group filter."""

from __future__ import annotations

from typing import Any

from verlc.tools.translate import common
from verlc.tools.translate.state import Raising
from verlc.upstream.verl.lower.correction import CORRECTION, IN_LOSS, LOSS_MODE
from verlc.upstream.verl.lower.engine import ACTOR
from verlc.upstream.verl.lower.reward import FILTER

_SPELT_AS = {"gspo_sequence": "gspo", "importance_sampling": "clipped"}


def put_objective(job: Raising) -> None:
    _put_estimator(job)
    _put_loss(job)
    _put_kl(job)
    _put_correction(job)
    if job.uses("filter"):
        _put_filter(job)


def _put_estimator(job: Raising) -> None:
    source, estimator = "advantage.estimator", job.known("advantage.estimator")
    if estimator == "remax_outcome":
        estimator = "remax"
        job.approximate(
            "verl gives each token the KL penalties still to come, and not those of the whole response", source
        )
    job.choose(source, "algorithm.adv_estimator", "estimator", estimator)
    if components := job.known("advantage.components"):
        job.set("algorithm.gdpo_reward_keys", list(components), "advantage.components")
        job.set("algorithm.gdpo_reward_weights", list(components.values()), "advantage.components")


def _put_loss(job: Raising) -> None:
    wanted = job.known("loss.policy")
    policy = _SPELT_AS.get(wanted, wanted)
    job.choose("loss.policy", LOSS_MODE, "policy", policy)
    if wanted == "gspo_sequence":
        reason = "verl has GSPO's per-token form, whose gradient is the same while a response has one advantage"
        job.approximate(reason, "loss.policy")
    if policy == "gspo" and job.uses("loss.dual_clip"):
        job.approximate("verl's GSPO does not cap the ratio where the advantage is negative", "loss.dual_clip")
    common.put_parameters(job, policy)
    common.put_clips(job, f"{ACTOR}.clip_ratio_low", f"{ACTOR}.clip_ratio_high", f"{ACTOR}.clip_ratio_c")

    source, regulariser = "loss.aggregation", "loss.regulariser_aggregation"
    forced = "seq-mean-token-mean" if policy == "geo_mean" else job.overlay.forced_aggregation.get(policy)
    if forced and job.known(source) != forced:
        reason = (
            f"{job.profile.id} always aggregates `{policy}` as `{forced}`, where the source has `{job.get(source)}`"
        )
        job.approximate(reason, source, regulariser)
    job.choose(regulariser if forced and job.uses(regulariser) else source, f"{ACTOR}.loss_agg_mode", "aggregation")
    if job.overlay.dialect.legacy_workers == "never":
        job.copy("loss.scale_tokens", f"{ACTOR}.loss_scale_factor")


def _put_kl(job: Raising) -> None:
    job.set(f"{ACTOR}.use_kl_loss", job.uses("kl.in_loss"), "kl.in_loss")
    if job.uses("kl.in_loss"):
        job.copy("kl.in_loss.coef", f"{ACTOR}.kl_loss_coef")
        job.choose("kl.in_loss.estimator", f"{ACTOR}.kl_loss_type", "kl")
    job.set("algorithm.use_kl_in_reward", job.uses("kl.in_reward"), "kl.in_reward")
    if job.uses("kl.in_reward"):
        job.copy("kl.in_reward.coef", "algorithm.kl_ctrl.kl_coef")
        job.choose("kl.in_reward.estimator", "algorithm.kl_penalty", "kl")
    if job.uses(source := "kl.in_reward.adaptive"):
        job.set("algorithm.kl_ctrl.type", "adaptive", source)
        job.copy(f"{source}.target", "algorithm.kl_ctrl.target_kl")
        job.copy(f"{source}.horizon", "algorithm.kl_ctrl.horizon")


def _put_correction(job: Raising) -> None:
    bypasses = job.known("correction.old_policy") == "engine"
    corrects = job.uses("correction.weights") or job.uses("correction.reject")
    if not (bypasses or corrects):
        return
    if not job.has(f"{CORRECTION}.bypass_mode"):
        job.refuse("correction", "it has no rollout correction")
        return
    settings = _weights(job) | _rejection(job)
    job.set(f"{CORRECTION}.bypass_mode", bypasses, "correction.old_policy")
    policy, losses = job.known("loss.policy"), job.overlay.choices["bypass_loss"]
    name = next((name for name, ours in losses.items() if ours == policy), None)
    if bypasses and name:
        settings[job.overlay.dialect.bypass_loss_key] = (True if name == "True" else name, "loss.policy")
    # The workers are given their config before the older trainer copies this section into the loss.
    sections = [CORRECTION]
    if bypasses and name and corrects and job.facts["loss_takes_correction"]:
        job.choose("loss.policy", LOSS_MODE, "policy", "bypass")
        sections = [IN_LOSS] if job.stock.get("trainer.use_v1") else [CORRECTION, IN_LOSS]
    for section in sections:
        for key, (value, source) in settings.items():
            job.set(f"{section}.{key}", value, source)


def _weights(job: Raising) -> dict[str, tuple[Any, str]]:
    if not job.uses(source := "correction.weights"):
        return {}
    upper, lower = job.known(f"{source}.upper"), job.known(f"{source}.lower")
    if lower and not job.facts["weights_have_a_lower_bound"]:
        job.refuse(f"{source}.lower")
    return {
        "rollout_is": (job.get(f"{source}.level"), f"{source}.level"),
        "rollout_is_threshold": (f"{float(lower)}_{float(upper)}" if lower else upper, f"{source}.upper"),
        "rollout_is_batch_normalize": (job.get(f"{source}.normalise"), f"{source}.normalise"),
    }


def _rejection(job: Raising) -> dict[str, tuple[Any, str]]:
    source, names = "correction.reject", {ours: name for name, ours in job.overlay.choices["rejection"].items()}
    rules, by_inverse = job.known(source) or [], job.overlay.dialect.rejects_by_inverse_ratio
    if any(rule["measure"] not in names for rule in rules) or (by_inverse and len(rules) > 1):
        job.refuse(source, f"it rejects by one of {', '.join(names)}")
    if not rules or source in job.refusals:
        return {}
    settings: dict[str, Any] = {"rollout_rs": ",".join(names[rule["measure"]] for rule in rules)}
    if by_inverse:
        settings |= {"rollout_rs_threshold": 1 / rules[0]["lower"], "rollout_rs_threshold_lower": 1 / rules[0]["upper"]}
    else:
        bounds = ("_".join(str(float(rule[end])) for end in ("lower", "upper") if end in rule) for rule in rules)
        settings["rollout_rs_threshold"] = ",".join(bounds)
    return {key: (value, source) for key, value in settings.items()}


def _put_filter(job: Raising) -> None:
    if not job.has(f"{FILTER}.enable"):
        job.refuse("filter", "its main trainer does not filter groups")
        return
    job.set(f"{FILTER}.enable", True, "filter", "filter.keep")
    metric = job.get("filter.metric")
    if metric == "score" and "reward" in job.overlay.choices["filter_metric"]:
        metric = "reward"
    elif metric == "score" and "reward.function" not in job.stand_ins:
        job.notes.append("the filter reads `score` from the reward's dict; for a bare number, verl's name is `acc`")
    job.set(f"{FILTER}.metric", metric, "filter.metric")
    if job.known("filter.keep") == "mean-between":
        reason = (
            "verl drops the groups whose metric does not vary, and not those whose mean is outside "
            f"{job.get('filter.low')} to {job.get('filter.high')}; a group that scores 0.1 throughout now goes"
        )
        job.approximate(reason, "filter.keep", "filter.low", "filter.high")
    if job.get("filter.refill") != "two-per-drop" or job.uses("filter.max_draws"):
        reason = "verl draws two more prompts for each group that it drops, without a limit, and not whole batches"
        job.approximate(reason, "filter.refill", "filter.prompts_per_draw", "filter.max_draws")
