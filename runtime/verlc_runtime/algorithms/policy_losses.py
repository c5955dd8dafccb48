"""The policy losses. Each gives a loss for every token, and diagnostics under upstream's names."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from verlc.recipe.model import Loss
from verlc_runtime.algorithms.masked import sequence_means, token_mean

LOG_RATIO_BOUND = 20.0
SEQUENCE_LOG_RATIO_BOUND = 10.0

TokenLosses = tuple[Tensor, dict[str, Tensor]]


@dataclass(frozen=True)
class PolicyTokens:
    mask: Tensor
    logprobs: Tensor
    old_logprobs: Tensor
    advantages: Tensor
    picked: Tensor | None = None
    """What `pick_by_covariance` chose, for the two losses that ask."""

    @property
    def log_ratio(self) -> Tensor:
        return self.logprobs - self.old_logprobs

    @property
    def ratio(self) -> Tensor:
        return self.log_ratio.clamp(-LOG_RATIO_BOUND, LOG_RATIO_BOUND).exp()


def _pessimistic(ratio: Tensor, advantages: Tensor, loss: Loss, cap: float | None) -> TokenLosses:
    """PPO's choice between the ratio and its clipped form."""
    plain = -advantages * ratio
    bounded = -advantages * ratio.clamp(1 - loss.clip_low, 1 + loss.clip_high)
    losses = torch.maximum(plain, bounded)
    capped = torch.zeros_like(losses, dtype=torch.bool)
    if cap is not None:
        capped = (advantages < 0) & (losses > -advantages * cap)
        losses = torch.where(capped, -advantages * cap, losses)
    return losses, {"pg_clipfrac": bounded > plain, "pg_clipfrac_lower": capped}


def clipped(tokens: PolicyTokens, loss: Loss) -> TokenLosses:
    return _pessimistic(tokens.ratio, tokens.advantages, loss, loss.dual_clip)


def gspo(tokens: PolicyTokens, loss: Loss) -> TokenLosses:
    """The ratio has the value of the sequence's, and the gradient of the token's."""
    log_ratio = sequence_means(tokens.log_ratio, tokens.mask).detach() + (tokens.logprobs - tokens.logprobs.detach())
    # With the dual cap, as in EasyR1, a larger ratio no longer reaches the loss, so the two systems' bounds agree.
    return _pessimistic(log_ratio.clamp(max=SEQUENCE_LOG_RATIO_BOUND).exp(), tokens.advantages, loss, loss.dual_clip)


def gspo_sequence(tokens: PolicyTokens, loss: Loss) -> TokenLosses:
    log_ratio = sequence_means(tokens.log_ratio, tokens.mask).clamp(-LOG_RATIO_BOUND, LOG_RATIO_BOUND)
    return _pessimistic(log_ratio.exp(), tokens.advantages, loss, loss.dual_clip)


def cispo(tokens: PolicyTokens, loss: Loss) -> TokenLosses:
    ratio = tokens.ratio.detach()
    weight = ratio.clamp(1 - loss.clip_low, 1 + loss.clip_high)
    return -weight * tokens.advantages * tokens.logprobs, {"pg_clipfrac": weight != ratio}


def sapo(tokens: PolicyTokens, loss: Loss) -> TokenLosses:
    tau = torch.where(tokens.advantages > 0, loss.tau_positive, loss.tau_negative)
    return -tokens.advantages * 4 / tau * (tau * (tokens.ratio - 1)).sigmoid(), {}


def importance_sampling(tokens: PolicyTokens, loss: Loss) -> TokenLosses:
    return -tokens.advantages * tokens.ratio, {}


def gpg(tokens: PolicyTokens, loss: Loss) -> TokenLosses:
    return -tokens.advantages * tokens.logprobs, {}


def dro(tokens: PolicyTokens, loss: Loss) -> TokenLosses:
    assert loss.dro_beta is not None
    return loss.dro_beta / 2 * tokens.log_ratio.square() - tokens.advantages * tokens.logprobs, {}


def _within_divergence(tokens: PolicyTokens, loss: Loss, divergence: Tensor) -> TokenLosses:
    """DPPO: a token stops learning once it has moved too far in the direction that its advantage pushes."""
    rose = tokens.logprobs.exp() > tokens.old_logprobs.exp()
    too_far = torch.where(
        tokens.advantages > 0, rose & (divergence > loss.clip_high), ~rose & (divergence > loss.clip_low)
    )
    ratio = tokens.ratio.detach()
    weight = ratio.clamp(max=loss.dual_clip or torch.inf)
    diagnostics = {"pg_clipfrac": too_far, "pg_clipfrac_lower": (ratio > weight) & ~too_far}
    return -tokens.advantages * weight * tokens.logprobs * ~too_far, diagnostics


def dppo_tv(tokens: PolicyTokens, loss: Loss) -> TokenLosses:
    return _within_divergence(tokens, loss, (tokens.logprobs.exp() - tokens.old_logprobs.exp()).abs())


def dppo_kl(tokens: PolicyTokens, loss: Loss) -> TokenLosses:
    new, old = tokens.logprobs.detach().exp(), tokens.old_logprobs.exp()
    binary_kl = (1 - old) * ((1 - old + 1e-8) / (1 - new + 1e-8)).log() - old * tokens.log_ratio.detach()
    return _within_divergence(tokens, loss, binary_kl)


def geo_mean(tokens: PolicyTokens, loss: Loss) -> TokenLosses:
    """One loss for each sequence, repeated on its tokens."""
    sign, log_ratio = tokens.advantages.sign(), tokens.log_ratio
    bounded = log_ratio.clamp(-loss.clip_low, loss.clip_high)
    pessimistic = sign * torch.minimum(sign * log_ratio, sign * bounded)
    losses = -sequence_means(tokens.advantages, tokens.mask) * sequence_means(pessimistic, tokens.mask).exp()
    moved = bounded != log_ratio
    return losses.expand_as(log_ratio), {"pg_clipfrac": moved & (sign > 0), "pg_clipfrac_lower": moved & (sign < 0)}


def clip_cov(tokens: PolicyTokens, loss: Loss) -> TokenLosses:
    assert tokens.picked is not None
    losses, _ = _pessimistic(tokens.log_ratio.exp(), tokens.advantages, loss, cap=None)
    return losses * ~tokens.picked, {"pg_clipfrac": tokens.picked}


def kl_cov(tokens: PolicyTokens, loss: Loss) -> TokenLosses:
    assert tokens.picked is not None
    distance = tokens.log_ratio.abs()
    losses = loss.covariance_kl_coef * distance * tokens.picked - tokens.advantages * tokens.log_ratio.exp()
    return losses, {"ppo_kl": distance}


def pick_by_covariance(tokens: PolicyTokens, loss: Loss, generator: torch.Generator) -> Tensor:
    """The tokens whose advantage and log-probability vary together most, and so drain the entropy fastest."""
    advantages, logprobs = (values - token_mean(values, tokens.mask) for values in (tokens.advantages, tokens.logprobs))
    covariance = advantages * logprobs
    count = max(1, int(loss.covariance_share * int(tokens.mask.sum()))) if loss.covariance_share else 0
    if loss.policy == "kl_cov":
        places = covariance.where(tokens.mask, -torch.inf).flatten().topk(count).indices
    else:
        is_clipped = _pessimistic(tokens.log_ratio.exp(), tokens.advantages, loss, cap=None)[1]["pg_clipfrac"]
        in_range = (loss.covariance_low < covariance) & (covariance < loss.covariance_high)
        candidates = (tokens.mask & in_range & ~is_clipped).flatten().nonzero()[:, 0]
        places = candidates[torch.randperm(len(candidates), generator=generator)[:count]]
    return torch.zeros(covariance.numel(), dtype=torch.bool).index_fill(0, places, True).view_as(covariance)


LOSS_FUNCTIONS: dict[str, Callable[[PolicyTokens, Loss], TokenLosses]] = {
    function.__name__: function
    for function in (
        cispo,
        clip_cov,
        clipped,
        dppo_kl,
        dppo_tv,
        dro,
        geo_mean,
        gpg,
        gspo,
        gspo_sequence,
        importance_sampling,
        kl_cov,
        sapo,
    )
}
PICK_BY_COVARIANCE = {"clip_cov", "kl_cov"}
ACT_WITHOUT_ADVANTAGE = {"dro", "kl_cov"}
