"""The head's softmax in two Triton kernels: one reads the logits once, and one turns them into their gradient."""

from typing import ClassVar

import torch
import triton
import triton.language as tl
from torch import Tensor

from verlc_runtime.models.softmax import Softmax

BLOCK, WARPS = 8192, 8


@triton.jit
def _capped(logits: tl.tensor, cap: tl.constexpr) -> tl.tensor:
    logits = logits.to(tl.float32)
    if cap > 0:
        logits = cap * (2 * tl.sigmoid(2 * logits / cap) - 1)
    return logits


@triton.jit
def find_figures(
    logits: tl.tensor,
    targets: tl.tensor,
    figures: tl.tensor,
    scale: float,
    cap: tl.constexpr,
    vocabulary: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """One program for each token. Its sums are relative to the largest logit so far."""
    token, tokens = tl.program_id(0), tl.num_programs(0)
    row = logits + token.to(tl.int64) * vocabulary
    chosen = _capped(tl.load(row + tl.load(targets + token)), cap) * scale
    top, mass, moment, squares = chosen, 0.0, 0.0, 0.0
    for start in range(0, vocabulary, block):
        words = start + tl.arange(0, block)
        scaled = _capped(tl.load(row + words, words < vocabulary, 0.0), cap) * scale
        scaled = tl.where(words < vocabulary, scaled, -1e30)
        new_top = tl.maximum(top, tl.max(scaled))
        decay, weights = tl.exp(top - new_top), tl.exp(scaled - new_top)
        moment = decay * (moment + mass * (top - new_top)) + tl.sum(weights * (scaled - new_top))
        mass = decay * mass + tl.sum(weights)
        squares = decay * decay * squares + tl.sum(weights * weights)
        top = new_top
    tl.store(figures + token, chosen - top - tl.log(mass))
    tl.store(figures + tokens + token, tl.log(mass) - moment / mass)
    tl.store(figures + 2 * tokens + token, squares / (mass * mass))
    tl.store(figures + 3 * tokens + token, top + tl.log(mass))


@triton.jit
def find_gradient(
    logits: tl.tensor,
    targets: tl.tensor,
    figures: tl.tensor,
    by_figures: tl.tensor,
    scale: float,
    cap: tl.constexpr,
    vocabulary: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """One program for each block of a token's logits."""
    token, tokens = tl.program_id(0), tl.num_programs(0)
    words = tl.program_id(1) * block + tl.arange(0, block)
    cells = logits + token.to(tl.int64) * vocabulary + words
    capped = _capped(tl.load(cells, words < vocabulary, 0.0), cap)
    logprobs = capped * scale - tl.load(figures + 3 * tokens + token)
    by_logprob, by_entropy = tl.load(by_figures + token), tl.load(by_figures + tokens + token)
    gradient = -tl.exp(logprobs) * (by_logprob + by_entropy * (logprobs + tl.load(figures + tokens + token)))
    gradient += tl.where(words == tl.load(targets + token), by_logprob, 0.0)
    if cap > 0:
        gradient *= 1 - (capped / cap) * (capped / cap)
    tl.store(cells, gradient * scale, words < vocabulary)


class FusedSoftmax(Softmax):
    logits_at_once: ClassVar[int] = 2**29

    def figures(self, logits: Tensor, targets: Tensor) -> Tensor:
        tokens, vocabulary = logits.shape
        figures = logits.new_empty(4, tokens, dtype=torch.float32)
        tensors = logits.contiguous(), targets, figures
        find_figures[(tokens,)](*tensors, self.scale, self.cap or 0.0, vocabulary, BLOCK, num_warps=WARPS)
        return figures

    def gradient(self, logits: Tensor, targets: Tensor, figures: Tensor, by_figures: Tensor) -> Tensor:
        tokens, vocabulary = logits.shape
        tensors = logits.contiguous(), targets, figures, by_figures.contiguous()
        grid = tokens, triton.cdiv(vocabulary, BLOCK)
        find_gradient[grid](*tensors, self.scale, self.cap or 0.0, vocabulary, BLOCK, num_warps=WARPS)
        return tensors[0]
