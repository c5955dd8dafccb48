"""Correcting for the gap between the engine that sampled and the policy that learns."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from verlc.recipe.model import Correction, ImportanceWeights, Rejection
from verlc_runtime.algorithms.masked import sequence_means, sequence_sums, token_mean
from verlc_runtime.algorithms.policy_losses import LOG_RATIO_BOUND


@dataclass(frozen=True)
class Corrected:
    mask: Tensor
    weights: Tensor | None
    metrics: dict[str, float]


def correct(logprobs: Tensor, engine_logprobs: Tensor, mask: Tensor, correction: Correction) -> Corrected:
    log_ratio, kept, weights, metrics = logprobs - engine_logprobs, mask, None, {}
    if correction.weights:
        weights = _importance_weights(log_ratio, mask, correction.weights)
        metrics["rollout_corr/rollout_is_mean"] = float(token_mean(weights, mask))
    for rejection in correction.reject:
        kept = kept & _accepted(log_ratio.clamp(-LOG_RATIO_BOUND, LOG_RATIO_BOUND), mask, rejection)
        metrics["rollout_corr/rollout_rs_masked_fraction"] = float(token_mean((~kept).float(), mask))
    return Corrected(kept, weights, metrics)


def _importance_weights(log_ratio: Tensor, mask: Tensor, settings: ImportanceWeights) -> Tensor:
    if settings.level == "sequence":
        log_ratio = sequence_sums(log_ratio, mask)
    weights = log_ratio.clamp(-LOG_RATIO_BOUND, LOG_RATIO_BOUND).exp() * mask
    if settings.lower is None:
        weights = weights.clamp(max=settings.upper)
    else:
        weights = weights.where((settings.lower <= weights) & (weights <= settings.upper), 0.0)
    mean = token_mean(weights, mask) if settings.level == "token" else sequence_means(weights, mask).mean()
    return weights / mean if settings.normalise and mean > 1e-8 else weights


def _accepted(log_ratio: Tensor, mask: Tensor, rejection: Rejection) -> Tensor:
    scope, _, estimator = rejection.measure.rpartition("_")
    distance = {"k1": -log_ratio, "k2": log_ratio.square() / 2, "k3": log_ratio.exp() - 1 - log_ratio}[estimator]
    if scope == "seq_max":
        distance = distance.where(mask, -torch.inf).amax(dim=1, keepdim=True)
    elif scope != "token":
        distance = (sequence_sums if scope == "seq_sum" else sequence_means)(distance, mask)
    if estimator != "k1":
        return distance <= rejection.upper
    return (math.log(rejection.lower or 1 / rejection.upper) <= distance) & (distance <= math.log(rejection.upper))


def engine_gap(logprobs: Tensor, engine_logprobs: Tensor) -> dict[str, float]:
    """How far the engine's log-probabilities of the same tokens are from the learner's."""
    difference = (logprobs.exp() - engine_logprobs.exp()).abs()
    return {
        "rollout_corr/logprob_gap": float((logprobs - engine_logprobs).abs().mean()),
        "rollout_corr/kl": float((engine_logprobs - logprobs).mean()),
        "training/rollout_probs_diff_mean": float(difference.mean()),
        "training/rollout_probs_diff_max": float(difference.max()),
    }
