"""The default engine: batched, KV-cached decoding with the learner's own model, in this process."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from verlc.errors import VerlcError
from verlc.recipe.model import Sampling
from verlc_runtime.models.policy import Policy
from verlc_runtime.rollout.engine import Completion, Request
from verlc_runtime.rollout.sampling import draw_tokens, truncate


@dataclass
class _Draft:
    request: int
    generator: torch.Generator
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class _Context:
    """What the model has read so far, padded on the left, and its state after the last token of each row."""

    cache: DynamicCache
    mask: Tensor
    states: Tensor

    def select(self, rows: list[int]) -> "_Context":
        cache = DynamicCache()
        for number, (keys, values, *_) in enumerate(self.cache):
            cache.update(keys[rows], values[rows], number)
        return _Context(cache, self.mask[rows], self.states[rows])


class EmbeddedEngine:
    def __init__(self, policy: Policy, sampling: Sampling, stop_tokens: Collection[int], batch_size: int) -> None:
        self._policy = policy
        self._sampling = sampling
        self._stop_tokens = () if sampling.ignore_eos else stop_tokens
        self._batch_size = batch_size
        self._version = 0

    def sync_weights(self, weights: Iterable[tuple[str, Tensor]], version: int) -> None:
        """The tensors are the ones that it already samples from, so only the version changes."""
        self._version = version

    def generate(self, requests: Sequence[Request]) -> list[list[Completion]]:
        together = max(1, self._batch_size // max(request.samples for request in requests))
        with torch.no_grad(), self._policy.autocast():
            batches = [requests[start : start + together] for start in range(0, len(requests), together)]
            return [group for batch in batches for group in self._generate_together(batch)]

    def _generate_together(self, requests: Sequence[Request]) -> list[list[Completion]]:
        prefilled = self._prefill([request.prompt for request in requests])
        groups = [
            [_Draft(index, self._generator(request.seed + sample)) for sample in range(request.samples)]
            for index, request in enumerate(requests)
        ]
        drafts = [draft for group in groups for draft in group]
        for start in range(0, len(drafts), self._batch_size):
            self._decode(prefilled, drafts[start : start + self._batch_size])
        return [[self._complete(draft) for draft in group] for group in groups]

    def _generator(self, seed: int) -> torch.Generator:
        return torch.Generator(self._policy.device).manual_seed(seed)

    def _prefill(self, prompts: Sequence[tuple[int, ...]]) -> _Context:
        rows = [torch.tensor(prompt) for prompt in prompts]
        tokens = pad_sequence(rows, batch_first=True, padding_value=-1, padding_side="left").to(self._policy.device)
        return self._read(DynamicCache(), tokens.clamp(min=0), (tokens >= 0).long())

    def _read(self, cache: DynamicCache, tokens: Tensor, mask: Tensor) -> _Context:
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        return _Context(cache, mask, self._policy.states(tokens, mask, positions, cache)[:, -1].clone())

    def _decode(self, prefilled: _Context, drafts: list[_Draft]) -> None:
        context = prefilled.select([draft.request for draft in drafts])
        while True:
            tokens = self._extend(drafts, context.states)
            unfinished = [row for row, draft in enumerate(drafts) if not self._is_finished(draft)]
            if not unfinished:
                return
            if len(unfinished) < len(drafts):
                drafts = [drafts[row] for row in unfinished]
                context, tokens = context.select(unfinished), tokens[unfinished]
            context = self._read(context.cache, tokens, pad(context.mask, (0, 1), value=1))

    def _extend(self, drafts: list[_Draft], states: Tensor) -> Tensor:
        logprobs = self._policy.next_token_logprobs(states)
        candidates = truncate(logprobs, self._sampling.top_k, self._sampling.top_p)
        tokens = draw_tokens(candidates, [draft.generator for draft in drafts])[:, None]
        chosen = logprobs.gather(1, tokens)[:, 0]
        if not chosen.isfinite().all():
            raise VerlcError(
                f"the model's logits are not finite after {self._version} updates",
                "lower `optimizer.lr`, and check the weights and `sampling.temperature`",
            )
        for draft, token, logprob in zip(drafts, tokens[:, 0].tolist(), chosen.tolist(), strict=True):
            draft.tokens.append(token)
            draft.logprobs.append(logprob)
        return tokens

    def _is_finished(self, draft: _Draft) -> bool:
        return draft.tokens[-1] in self._stop_tokens or len(draft.tokens) == self._sampling.max_response_tokens

    def _complete(self, draft: _Draft) -> Completion:
        stopped = draft.tokens[-1] in self._stop_tokens
        return Completion(tuple(draft.tokens), tuple(draft.logprobs), "stop" if stopped else "length", self._version)
