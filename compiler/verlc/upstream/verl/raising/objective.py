"""Raising the objective to verl: the estimator, the loss, rollout correction and the group filter."""

from __future__ import annotations

from typing import Any

from verlc.recipe.losses import POLICY_LOSSES, WRITTEN_AS
from verlc.upstream.raising import common
from verlc.upstream.raising.state import Raising
from verlc.upstream.verl.lower.correction import CORRECTION, IN_LOSS
from verlc.upstream.verl.lower.reward import COMPONENT_KEYS


def put_objective(job: Raising) -> None:
    _put_estimator(job)
    _put_loss(job)
    _put_correction(job)
    if job.uses("filter"):
        _put_filter(job)


def _put_estimator(job: Raising) -> None:
    estimator = job.known(field := "advantage.estimator")
    if estimator == "remax_outcome":
        estimator = "remax"
        job.approximate(
            "verl gives each token the KL penalties still to come, and not those of the whole response", field
        )
    job.choose(field, estimator)
    if components := job.known(field := "advantage.components"):
        for key, values in zip(COMPONENT_KEYS, (components, components.values()), strict=True):
            job.set(key, list(values), field)


def _put_loss(job: Raising) -> None:
    common.put_policy_loss(job)
    wanted = job.get("loss.policy")
    policy = WRITTEN_AS.get(wanted, wanted)
    if wanted == "gspo_sequence":
        reason = "verl has GSPO's per-token form, whose gradient is the same while a response has one advantage"
        job.approximate(reason, "loss.policy")
    if policy == "gspo":
        job.skipped.append("loss.dual_clip")
        if job.uses("loss.dual_clip"):
            job.approximate("verl's GSPO does not cap the ratio where the advantage is negative", "loss.dual_clip")

    mode, regulariser = job.get(field := "loss.aggregation"), "loss.regulariser_aggregation"
    forced = POLICY_LOSSES[policy].aggregation or job.behaviour.forced_aggregation.get(policy)
    if forced and job.known(field) != forced:
        reason = f"{job.profile.id} always aggregates `{policy}` as `{forced}`, where the source has `{mode}`"
        job.approximate(reason, field, regulariser)
    # With a forced aggregation, verl's key applies only to the entropy and KL terms.
    job.rows[regulariser] = job.rows[field]
    job.choose(regulariser if forced and job.uses(regulariser) else field)
    if job.behaviour.legacy_workers == "never" and job.uses(field := "loss.scale_tokens"):
        job.write(field, job.get(field))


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
    policy, losses = job.known("loss.policy"), job.table.choices["bypass_loss"]
    name = next((name for name, ours in losses.items() if ours == policy), None)
    if bypasses and name:
        settings[job.behaviour.bypass_loss_key] = (True if name == "True" else name, "loss.policy")
    # The workers are given their config before the older trainer copies this section into the loss.
    sections = [CORRECTION]
    if bypasses and name and corrects and job.behaviour.loss_takes_correction:
        job.choose("loss.policy", "bypass")
        sections = [IN_LOSS] if job.stock.get("trainer.use_v1") else [CORRECTION, IN_LOSS]
    for section in sections:
        for key, (value, field) in settings.items():
            job.set(f"{section}.{key}", value, field)


def _weights(job: Raising) -> dict[str, tuple[Any, str]]:
    if not job.uses(field := "correction.weights"):
        return {}
    upper, lower = job.known(f"{field}.upper"), job.known(f"{field}.lower")
    if lower and not job.behaviour.weights_have_a_lower_bound:
        job.refuse(f"{field}.lower")
    return {
        "rollout_is": (job.get(f"{field}.level"), f"{field}.level"),
        "rollout_is_threshold": (f"{float(lower)}_{float(upper)}" if lower else upper, f"{field}.upper"),
        "rollout_is_batch_normalize": (job.get(f"{field}.normalise"), f"{field}.normalise"),
    }


def _rejection(job: Raising) -> dict[str, tuple[Any, str]]:
    field, names = "correction.reject", {ours: name for name, ours in job.table.choices["rejection"].items()}
    rules, by_inverse = job.known(field) or [], job.behaviour.rejects_by_inverse_ratio
    if any(rule["measure"] not in names for rule in rules) or (by_inverse and len(rules) > 1):
        job.refuse(field, f"it rejects by one of {', '.join(names)}")
    if not rules or field in job.refusals:
        return {}
    settings: dict[str, Any] = {"rollout_rs": ",".join(names[rule["measure"]] for rule in rules)}
    if by_inverse:
        settings |= {"rollout_rs_threshold": 1 / rules[0]["lower"], "rollout_rs_threshold_lower": 1 / rules[0]["upper"]}
    else:
        bounds = ("_".join(str(float(rule[end])) for end in ("lower", "upper") if end in rule) for rule in rules)
        settings["rollout_rs_threshold"] = ",".join(bounds)
    return {key: (value, field) for key, value in settings.items()}


def _put_filter(job: Raising) -> None:
    if not job.has(job.key("filter")):
        job.refuse("filter", "its main trainer does not filter groups")
        return
    job.set(job.key("filter"), True, "filter", "filter.keep")
    # The trainer that filters reads neither of these.
    job.skipped += ["filter.prompts_per_draw", "filter.max_draws"]
    if job.get("filter.metric") == "score" and "reward" in job.table.choices["filter_metric"]:
        job.write("filter.metric", "reward")
    elif job.get("filter.metric") == "score" and "reward.function" not in job.stand_ins:
        job.notes.append("the filter reads `score` from the reward's dict; for a bare number, verl's name is `acc`")
    if job.known("filter.keep") == "mean-between":
        reason = (
            "verl drops the groups whose metric does not vary, and not those whose mean is outside "
            f"{job.get('filter.low')} to {job.get('filter.high')}; a group that scores 0.1 throughout now goes"
        )
        job.approximate(reason, "filter.keep", "filter.low", "filter.high")
    if job.get("filter.refill") != "two-per-drop" or job.uses("filter.max_draws"):
        reason = "verl draws two more prompts for each group that it drops, without a limit, and not whole batches"
        job.approximate(reason, "filter.refill", "filter.prompts_per_draw", "filter.max_draws")
