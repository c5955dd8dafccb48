"""The head's softmax in two Triton kernels: one reads the logits once, and one turns them into their gradient."""

from typing import ClassVar

import torch
import triton
import triton.language as tl
from torch import Tensor

from verlc.recipe.limits import FUSED_LOGITS_AT_ONCE
from verlc_runtime.models.softmax import Softmax

BLOCK, WARPS = 8192, 8


@triton.jit
def _capped(logits: tl.tensor, cap: tl.constexpr) -> tl.tensor:
    logits = logits.to(tl.float32)
    if cap > 0:
        logits = cap * (2 * tl.sigmoid(2 * logits / cap) - 1)
    return logits


@triton.jit
def softmax_forward(
    logits: tl.tensor,
    targets: tl.tensor,
    statistics: tl.tensor,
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
    tl.store(statistics + token, chosen - top - tl.log(mass))
    tl.store(statistics + tokens + token, tl.log(mass) - moment / mass)
    tl.store(statistics + 2 * tokens + token, squares / (mass * mass))
    tl.store(statistics + 3 * tokens + token, top + tl.log(mass))


@triton.jit
def softmax_backward(
    logits: tl.tensor,
    targets: tl.tensor,
    statistics: tl.tensor,
    grad_statistics: tl.tensor,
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
    logprobs = capped * scale - tl.load(statistics + 3 * tokens + token)
    grad_logprob, grad_entropy = tl.load(grad_statistics + token), tl.load(grad_statistics + tokens + token)
    gradient = -tl.exp(logprobs) * (grad_logprob + grad_entropy * (logprobs + tl.load(statistics + tokens + token)))
    gradient += tl.where(words == tl.load(targets + token), grad_logprob, 0.0)
    if cap > 0:
        gradient *= 1 - (capped / cap) * (capped / cap)
    tl.store(cells, gradient * scale, words < vocabulary)


class FusedSoftmax(Softmax):
    logits_at_once: ClassVar[int] = FUSED_LOGITS_AT_ONCE

    def statistics(self, logits: Tensor, targets: Tensor) -> Tensor:
        tokens, vocabulary = logits.shape
        statistics = logits.new_empty(4, tokens, dtype=torch.float32)
        tensors = logits.contiguous(), targets, statistics
        softmax_forward[(tokens,)](*tensors, self.scale, self.cap or 0.0, vocabulary, BLOCK, num_warps=WARPS)
        return statistics

    def gradient(self, logits: Tensor, targets: Tensor, statistics: Tensor, grad_statistics: Tensor) -> Tensor:
        tokens, vocabulary = logits.shape
        tensors = logits.contiguous(), targets, statistics, grad_statistics.contiguous()
        grid = tokens, triton.cdiv(vocabulary, BLOCK)
        softmax_backward[grid](*tensors, self.scale, self.cap or 0.0, vocabulary, BLOCK, num_warps=WARPS)
        return tensors[0]
