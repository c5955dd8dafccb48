"""The actor's loss. Each function returns one micro-batch's share of an update, so the shares simply add up."""

from dataclasses import dataclass

import torch
from torch import Tensor

from verlc.recipe.model import KlTerm, Loss
from verlc_runtime.algorithms.kl import kl_estimate

LOG_RATIO_BOUND = 20.0


@dataclass(frozen=True)
class Totals:
    """The divisors, taken over the whole update."""

    tokens: int
    sequences: int
    scale_tokens: float


@dataclass(frozen=True)
class LossInputs:
    mask: Tensor
    logprobs: Tensor
    old_logprobs: Tensor
    advantages: Tensor
    entropy: Tensor
    reference_logprobs: Tensor | None


def aggregate(values: Tensor, mask: Tensor, mode: str, totals: Totals) -> Tensor:
    sums = values.where(mask, 0.0).sum(dim=1)
    if mode == "seq-mean-token-mean":
        return (sums / mask.sum(dim=1)).sum() / totals.sequences
    divisors = {
        "token-mean": totals.tokens,
        "token-sum": 1,
        "seq-mean-token-sum": totals.sequences,
        "seq-mean-token-sum-norm": totals.sequences * totals.scale_tokens,
    }
    return sums.sum() / divisors[mode]


def clipped_loss(inputs: LossInputs, loss: Loss) -> tuple[Tensor, dict[str, Tensor]]:
    """PPO's loss per token, and diagnostics per token."""
    log_ratio = (inputs.logprobs - inputs.old_logprobs).clamp(-LOG_RATIO_BOUND, LOG_RATIO_BOUND)
    ratio = log_ratio.exp()
    plain = -inputs.advantages * ratio
    clipped = -inputs.advantages * ratio.clamp(1 - loss.clip_low, 1 + loss.clip_high)
    losses = torch.maximum(plain, clipped)
    capped = torch.zeros_like(inputs.mask)
    if loss.dual_clip is not None:
        cap = -inputs.advantages * loss.dual_clip
        capped = (inputs.advantages < 0) & (losses > cap)
        losses = torch.where(capped, cap, losses)
    return losses, {"pg_clipfrac": clipped > plain, "pg_clipfrac_lower": capped, "ppo_kl": -log_ratio}


POLICY_LOSSES = {"clipped": clipped_loss}


def actor_loss(inputs: LossInputs, loss: Loss, kl: KlTerm | None, totals: Totals) -> tuple[Tensor, dict[str, Tensor]]:
    """The policy loss, less the entropy bonus, plus the KL term; and its parts under upstream's names."""

    def share(values: Tensor, mode: str = loss.aggregation) -> Tensor:
        return aggregate(values, inputs.mask, mode, totals)

    token_losses, diagnostics = POLICY_LOSSES[loss.policy](inputs, loss)
    parts = {name: share(values.float(), "token-mean") for name, values in diagnostics.items()}
    parts |= {"pg_loss": share(token_losses), "entropy": share(inputs.entropy)}
    total = parts["pg_loss"]
    if loss.entropy_coef:
        total = total - loss.entropy_coef * parts["entropy"]
    if kl is not None:
        assert inputs.reference_logprobs is not None
        parts["kl_loss"] = share(kl_estimate(inputs.logprobs, inputs.reference_logprobs, kl.estimator))
        total = total + kl.coef * parts["kl_loss"]
    return total, {name: value.detach() for name, value in {**parts, "loss": total}.items()}
