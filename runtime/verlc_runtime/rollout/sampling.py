"""Drawing the next token of many sequences, each from its own random stream."""

from collections.abc import Sequence

import torch
from torch import Tensor


def truncate(logprobs: Tensor, top_k: int | None, top_p: float) -> Tensor:
    """Keep the `top_k` likeliest tokens, then the fewest of those that hold `top_p` of their mass."""
    if top_k is None and top_p == 1:
        return logprobs
    kept, tokens = logprobs.topk(min(top_k or logprobs.shape[1], logprobs.shape[1]))
    if top_p < 1:
        probabilities = kept.softmax(dim=1)
        kept = kept.masked_fill(probabilities.cumsum(dim=1) - probabilities >= top_p, -torch.inf)
    return torch.full_like(logprobs, -torch.inf).scatter_(1, tokens, kept)


def draw_tokens(logprobs: Tensor, generators: Sequence[torch.Generator]) -> Tensor:
    """The Gumbel-max draw. Unlike a search of the cumulative sum, rounding in the logits almost never changes it."""
    uniform = torch.empty_like(logprobs)
    for row, generator in zip(uniform, generators, strict=True):
        row.uniform_(generator=generator)
    noise = uniform.clamp_(min=torch.finfo(uniform.dtype).tiny).log_().neg_().log_()
    return (logprobs - noise).argmax(dim=1)
