"""How much better each token did than expected."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from verlc.recipe.model import Advantage
from verlc_runtime.algorithms.masked import whiten

STD_EPSILON = 1e-6


@dataclass(frozen=True)
class Outcomes:
    """An iteration's responses, group by group. Past the first three, a field is set if the estimator reads it."""

    rewards: Tensor
    mask: Tensor
    group_size: int
    values: Tensor | None = None
    greedy_scores: Tensor | None = None
    """One for each group."""
    components: Mapping[str, Tensor] = field(default_factory=dict)
    """The reward's details, one for each response."""
    gradient_sizes: Tensor | None = None
    """The squared norm of each log-probability's gradient by the logits."""

    def by_group(self, values: Tensor) -> Tensor:
        return values.reshape(-1, self.group_size, *values.shape[1:])

    @property
    def totals(self) -> Tensor:
        """Each response's whole reward, of the shape (groups, samples)."""
        return self.by_group(self.rewards.sum(dim=1))

    @property
    def rewards_to_go(self) -> Tensor:
        return (self.rewards * self.mask).flip(1).cumsum(dim=1).flip(1)

    def on_tokens(self, by_response: Tensor) -> Tensor:
        return by_response.reshape(-1, 1) * self.mask


def estimate_advantages(outcomes: Outcomes, settings: Advantage) -> tuple[Tensor, Tensor | None]:
    """The advantages, and for `gae` the returns that the critic learns."""
    if settings.estimator != "gae":
        return ESTIMATORS[settings.estimator](outcomes, settings) * outcomes.mask, None
    assert outcomes.values is not None
    raw = _discounted_errors(outcomes, outcomes.values, settings.gamma, settings.lam)
    return whiten(raw, outcomes.mask) * outcomes.mask, (raw + outcomes.values) * outcomes.mask


def _discounted_errors(outcomes: Outcomes, values: Tensor, gamma: float, lam: float) -> Tensor:
    """GAE's backward recursion, which steps over masked tokens."""
    errors = torch.empty_like(outcomes.rewards)
    later_value = later_error = errors.new_zeros(len(errors))
    for place in reversed(range(errors.shape[1])):
        errors[:, place] = outcomes.rewards[:, place] + gamma * (later_value + lam * later_error) - values[:, place]
        counts = outcomes.mask[:, place]
        later_value = values[:, place].where(counts, later_value)
        later_error = errors[:, place].where(counts, later_error)
    return errors


def _centred(totals: Tensor) -> Tensor:
    """A group of one sample has the baseline 0."""
    return totals - totals.mean(dim=1, keepdim=True) if totals.shape[1] > 1 else totals


def _scale(totals: Tensor, divide_by_std: bool) -> Tensor | float:
    if not divide_by_std:
        return 1.0
    return (totals.std(dim=1, keepdim=True) if totals.shape[1] > 1 else 1.0) + STD_EPSILON


def grpo(outcomes: Outcomes, settings: Advantage) -> Tensor:
    return outcomes.on_tokens(_centred(outcomes.totals) / _scale(outcomes.totals, settings.divide_by_std))


def grpo_passk(outcomes: Outcomes, settings: Advantage) -> Tensor:
    totals = outcomes.totals
    best, places = totals.topk(2, dim=1)
    leads = torch.zeros_like(totals).scatter(1, places[:, :1], best[:, :1] - best[:, 1:])
    return outcomes.on_tokens(leads / _scale(totals, settings.divide_by_std))


def gdpo(outcomes: Outcomes, settings: Advantage) -> Tensor:
    parts = [(weight, outcomes.by_group(outcomes.components[name])) for name, weight in settings.components.items()]
    mixed = torch.stack([weight * _centred(part) / _scale(part, True) for weight, part in parts]).sum(dim=0)
    return whiten(outcomes.on_tokens(mixed), outcomes.mask)


def rloo(outcomes: Outcomes, settings: Advantage) -> Tensor:
    return outcomes.on_tokens(_centred(outcomes.totals) * outcomes.group_size / max(1, outcomes.group_size - 1))


def rloo_vectorized(outcomes: Outcomes, settings: Advantage) -> Tensor:
    return rloo(outcomes, settings) * (outcomes.group_size > 1)


def opo(outcomes: Outcomes, settings: Advantage) -> Tensor:
    totals, lengths = outcomes.totals, outcomes.by_group(outcomes.mask.sum(dim=1))
    baseline = (lengths * totals).sum(dim=1, keepdim=True) / lengths.sum(dim=1, keepdim=True).clamp(min=1)
    return outcomes.on_tokens(totals - baseline * (outcomes.group_size > 1))


def gpg(outcomes: Outcomes, settings: Advantage) -> Tensor:
    totals = outcomes.totals
    return outcomes.on_tokens(_centred(totals) * totals.numel() / totals.count_nonzero().clamp(min=1))


def reinforce_plus_plus(outcomes: Outcomes, settings: Advantage) -> Tensor:
    returns = _discounted_errors(outcomes, torch.zeros_like(outcomes.rewards), settings.gamma, lam=1.0)
    return whiten(returns, outcomes.mask)


def reinforce_plus_plus_baseline(outcomes: Outcomes, settings: Advantage) -> Tensor:
    return whiten(outcomes.on_tokens(_centred(outcomes.totals)), outcomes.mask)


def remax(outcomes: Outcomes, settings: Advantage) -> Tensor:
    assert outcomes.greedy_scores is not None
    return outcomes.rewards_to_go - outcomes.greedy_scores.repeat_interleave(outcomes.group_size)[:, None]


def remax_outcome(outcomes: Outcomes, settings: Advantage) -> Tensor:
    assert outcomes.greedy_scores is not None
    return outcomes.on_tokens(outcomes.totals - outcomes.greedy_scores[:, None])


def optimal_token_baseline(outcomes: Outcomes, settings: Advantage) -> Tensor:
    """At each position, the group's returns weighted by how much gradient each response has gathered so far."""
    assert outcomes.gradient_sizes is not None
    if outcomes.group_size == 1:
        return outcomes.rewards_to_go
    returns, mask = outcomes.by_group(outcomes.rewards_to_go), outcomes.by_group(outcomes.mask)
    weights = outcomes.by_group(outcomes.gradient_sizes * outcomes.mask).cumsum(dim=2) * mask
    baseline = (returns * weights).sum(dim=1, keepdim=True) / (weights.sum(dim=1, keepdim=True) + 1e-8)
    # Past the end of all other responses, the longest would be its own baseline.
    lengths = mask.sum(dim=2, keepdim=True)
    runner_up = lengths.topk(2, dim=1).values[:, 1:]
    alone = (lengths > runner_up) & (torch.arange(mask.shape[2]) >= runner_up)
    return (returns - baseline * ~alone).flatten(0, 1)


def tir_optimal_token_baseline(outcomes: Outcomes, settings: Advantage) -> Tensor:
    """The same, with positions that count only the policy's tokens, so that replies do not shift them."""
    assert outcomes.gradient_sizes is not None
    order = (~outcomes.mask).argsort(dim=1, stable=True)
    rewards, mask, sizes = (one.gather(1, order) for one in (outcomes.rewards, outcomes.mask, outcomes.gradient_sizes))
    advantages = optimal_token_baseline(replace(outcomes, rewards=rewards, mask=mask, gradient_sizes=sizes), settings)
    return advantages.scatter(1, order, advantages)


ESTIMATORS: dict[str, Callable[[Outcomes, Advantage], Tensor]] = {
    estimator.__name__: estimator
    for estimator in (
        gdpo,
        gpg,
        grpo,
        grpo_passk,
        opo,
        optimal_token_baseline,
        reinforce_plus_plus,
        reinforce_plus_plus_baseline,
        remax,
        remax_outcome,
        rloo,
        rloo_vectorized,
        tir_optimal_token_baseline,
    )
}
