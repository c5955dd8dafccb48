"""Drawing the next token of many sequences, each from its own random stream."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import pad

from verlc.errors import VerlcError
from verlc_runtime.rollout.engine import Completion, Decoding, Request

BLOCK = 256


@dataclass
class Draft:
    """A response that is being written."""

    request: int
    generator: torch.Generator
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)

    def is_finished(self, decoding: Decoding) -> bool:
        return len(self.tokens) == decoding.max_tokens or not decoding.stop_tokens.isdisjoint(self.tokens[-1:])

    def complete(self, decoding: Decoding, version: int) -> Completion:
        stopped = self.tokens[-1] in decoding.stop_tokens
        return Completion(tuple(self.tokens), tuple(self.logprobs), "stop" if stopped else "length", version)


def start_drafts(requests: Sequence[Request]) -> list[list[Draft]]:
    return [
        [Draft(index, torch.Generator().manual_seed(request.seed + sample)) for sample in range(request.samples)]
        for index, request in enumerate(requests)
    ]


def extend(drafts: Sequence[Draft], logits: Tensor, decoding: Decoding) -> None:
    """Add a token to each draft. `logits` are already divided by the temperature, and are overwritten."""
    if decoding.banned_tokens:
        logits[:, sorted(decoding.banned_tokens)] = -torch.inf
    logprobs = truncate(logits, decoding.top_k, decoding.top_p).log_softmax(dim=1)
    tokens = (
        draw_tokens(logprobs, [draft.generator for draft in drafts]) if decoding.temperature else logprobs.argmax(1)
    )
    chosen = logprobs.gather(1, tokens[:, None])[:, 0].cpu()
    if not chosen.isfinite().all():
        raise VerlcError(
            "the model's logits are not finite",
            "lower `optimizer.lr`, and check the weights and `sampling.temperature`",
        )
    for draft, token, logprob in zip(drafts, tokens.tolist(), chosen.tolist(), strict=True):
        draft.tokens.append(token)
        draft.logprobs.append(logprob)


def truncate(logits: Tensor, top_k: int | None, top_p: float) -> Tensor:
    """Keep the `top_k` likeliest tokens, then the fewest of those that hold `top_p` of their mass."""
    if top_k is None and top_p == 1:
        return logits
    kept, tokens = logits.topk(min(top_k or logits.shape[1], logits.shape[1]))
    if top_p < 1:
        probabilities = kept.softmax(dim=1)
        kept = kept.masked_fill(probabilities.cumsum(dim=1) - probabilities >= top_p, -torch.inf)
    return torch.full_like(logits, -torch.inf).scatter_(1, tokens, kept)


def draw_tokens(logprobs: Tensor, generators: Sequence[torch.Generator]) -> Tensor:
    """A Gumbel-max draw of a block of the vocabulary, then of a token in it, which needs few random numbers.

    Unlike a search of the cumulative sum, rounding in the logits almost never changes it.
    """
    if spare := -logprobs.shape[1] % BLOCK:
        logprobs = pad(logprobs, (0, spare), value=-torch.inf)
    blocks = logprobs.view(len(logprobs), -1, BLOCK)
    uniform = torch.stack([torch.rand(blocks.shape[1] + BLOCK, generator=generator) for generator in generators])
    noise = uniform.clamp_(min=torch.finfo(uniform.dtype).tiny).log_().neg_().log_().to(logprobs.device)
    block = (blocks.exp().sum(dim=2).log() - noise[:, BLOCK:]).argmax(dim=1)
    rows = torch.arange(len(blocks), device=block.device)
    return block * BLOCK + (blocks[rows, block] - noise[:, :BLOCK]).argmax(dim=1)
