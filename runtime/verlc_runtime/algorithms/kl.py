"""Estimates of the distance from the reference policy."""

from collections.abc import Callable

from torch import Tensor

from verlc.recipe.model import AdaptiveKl


def _k2(log_ratio: Tensor) -> Tensor:
    return log_ratio.square() / 2


def _k3(log_ratio: Tensor) -> Tensor:
    bounded = log_ratio.clamp(-20, 20)
    return ((-bounded).exp() + bounded - 1).clamp(-10, 10)


ESTIMATORS: dict[str, Callable[[Tensor], Tensor]] = {"k1": Tensor.positive, "abs": Tensor.abs, "k2": _k2, "k3": _k3}


def kl_estimate(logprobs: Tensor, reference_logprobs: Tensor, estimator: str) -> Tensor:
    """Per token. An estimator that ends in `+` keeps its value and takes the gradient of k2."""
    log_ratio = logprobs - reference_logprobs
    estimate = ESTIMATORS[estimator.removesuffix("+")](log_ratio)
    if not estimator.endswith("+"):
        return estimate
    surrogate = _k2(log_ratio)
    return estimate.detach() + (surrogate - surrogate.detach())


def adapt_coef(coef: float, control: AdaptiveKl, kl: float, sequences: int) -> float:
    """The penalty's next coefficient, after `sequences` responses whose mean KL per token was `kl`."""
    excess = min(max(kl / control.target - 1, -0.2), 0.2)
    return coef * (1 + excess * sequences / control.horizon)
