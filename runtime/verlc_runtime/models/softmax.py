"""From a chunk of logits to each token's log-probability and entropy, and back to the logits' gradient."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from verlc.recipe.limits import LOGITS_AT_ONCE


@dataclass(frozen=True)
class Softmax:
    """Of `scale * cap * tanh(logits / cap)`, or without a cap of `scale * logits`. `gpu.head` has it in two kernels."""

    logits_at_once: ClassVar[int] = LOGITS_AT_ONCE
    scale: float
    cap: float | None

    def scaled(self, logits: Tensor) -> Tensor:
        logits = logits.float()
        if self.cap:
            logits = self.cap * (logits / self.cap).tanh()
        return logits if self.scale == 1 else logits * self.scale

    def statistics(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Four rows: each target's log-probability, the entropy, the sum of squared probabilities, the log-sum-exp."""
        scaled, places = self.scaled(logits), targets[:, None]
        logprobs = scaled.log_softmax(dim=1)
        chosen = logprobs.gather(1, places)[:, 0]
        log_mass = scaled.gather(1, places)[:, 0] - chosen
        del scaled
        probabilities = logprobs.exp()
        entropy = -logprobs.mul_(probabilities).sum(dim=1)
        return torch.stack([chosen, entropy, torch.linalg.vector_norm(probabilities, dim=1).square(), log_mass])

    def gradient(self, logits: Tensor, targets: Tensor, statistics: Tensor, grad_statistics: Tensor) -> Tensor:
        """`grad_statistics` holds the gradients of the first two statistics. The logits are overwritten."""
        grad_logprob, grad_entropy = grad_statistics[0, :, None] * self.scale, grad_statistics[1, :, None] * self.scale
        slopes = 1 - (logits.float() / self.cap).tanh().square() if self.cap else None
        logprobs = self.scaled(logits).sub_(statistics[3, :, None])
        probabilities = logprobs.exp()
        factors = logprobs.add_(statistics[1, :, None]).mul_(-grad_entropy).sub_(grad_logprob)
        gradient = factors.mul_(probabilities).scatter_add_(1, targets[:, None], grad_logprob)
        return (gradient if slopes is None else gradient.mul_(slopes)).to(logits.dtype)


class SoftmaxFunction(torch.autograd.Function):
    """`Softmax.statistics` for autograd, which then keeps the logits and nothing else of their size."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, softmax: Softmax) -> Tensor:
        ctx.softmax, statistics = softmax, softmax.statistics(logits, targets)
        ctx.save_for_backward(logits, targets, statistics)
        return statistics

    @staticmethod
    def backward(ctx: Any, grad_statistics: Tensor) -> tuple[Tensor, None, None]:
        return ctx.softmax.gradient(*ctx.saved_tensors, grad_statistics), None, None
