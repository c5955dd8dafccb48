"""From a chunk of logits to each token's figures, and back to the logits' gradient."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor


@dataclass(frozen=True)
class Softmax:
    """Of `scale * cap * tanh(logits / cap)`, or without a cap of `scale * logits`. `gpu.head` has it in two kernels."""

    logits_at_once: ClassVar[int] = 2**24
    scale: float
    cap: float | None

    def scaled(self, logits: Tensor) -> Tensor:
        logits = logits.float()
        if self.cap:
            logits = self.cap * (logits / self.cap).tanh()
        return logits if self.scale == 1 else logits * self.scale

    def figures(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Four rows: each target's log-probability, the entropy, the sum of squared probabilities, the log-sum-exp."""
        scaled, places = self.scaled(logits), targets[:, None]
        logprobs = scaled.log_softmax(dim=1)
        chosen = logprobs.gather(1, places)[:, 0]
        log_mass = scaled.gather(1, places)[:, 0] - chosen
        del scaled
        probabilities = logprobs.exp()
        entropy = -logprobs.mul_(probabilities).sum(dim=1)
        return torch.stack([chosen, entropy, torch.linalg.vector_norm(probabilities, dim=1).square(), log_mass])

    def gradient(self, logits: Tensor, targets: Tensor, figures: Tensor, by_figures: Tensor) -> Tensor:
        """`by_figures` holds the gradients of the first two figures. The logits are overwritten."""
        by_logprob, by_entropy = by_figures[0, :, None] * self.scale, by_figures[1, :, None] * self.scale
        slopes = 1 - (logits.float() / self.cap).tanh().square() if self.cap else None
        logprobs = self.scaled(logits).sub_(figures[3, :, None])
        probabilities = logprobs.exp()
        factors = logprobs.add_(figures[1, :, None]).mul_(-by_entropy).sub_(by_logprob)
        gradient = factors.mul_(probabilities).scatter_add_(1, targets[:, None], by_logprob)
        return (gradient if slopes is None else gradient.mul_(slopes)).to(logits.dtype)


class Differentiable(torch.autograd.Function):
    """`Softmax.figures` for autograd, which then keeps the logits and nothing else of their size."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, softmax: Softmax) -> Tensor:
        ctx.softmax, figures = softmax, softmax.figures(logits, targets)
        ctx.save_for_backward(logits, targets, figures)
        return figures

    @staticmethod
    def backward(ctx: Any, by_figures: Tensor) -> tuple[Tensor, None, None]:
        return ctx.softmax.gradient(*ctx.saved_tensors, by_figures), None, None
