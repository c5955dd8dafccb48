"""The built-in decoder. A prompt is read once for all its samples, and a waiting sample takes a finished one's row."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby

import torch
from torch import Tensor

from verlc_runtime.gpu.graphs import RecordedSteps, Step
from verlc_runtime.models.packing import MicroBatch
from verlc_runtime.models.policy import Policy
from verlc_runtime.rollout.cache import KvCache, Past, Recorder
from verlc_runtime.rollout.engine import Decoding, Request
from verlc_runtime.rollout.sampling import Draft, extend


def _step(policy: Policy, cache: KvCache, inputs: Tensor, width: int) -> Tensor:
    """From each row's token, position and length, of the shape (3, rows), to the next states."""
    tokens, positions, lengths = inputs.to(policy.device)
    return policy.states(tokens[:, None], positions[:, None], cache.attention(lengths, width))[:, 0]


@dataclass
class _Prompt:
    past: Past
    state: Tensor


class Decoder:
    def __init__(
        self,
        policy: Policy,
        requests: Sequence[Request],
        decoding: Decoding,
        rows: int,
        prompt_budget: int,
    ) -> None:
        self._policy, self._decoding, self._prompt_budget = policy, decoding, prompt_budget
        self._contexts = [request.context for request in requests]
        self._starts = [policy.first_response_position(context) for context in self._contexts]
        capacity = max(len(context.tokens) for context in self._contexts) + decoding.max_tokens
        self._cache = KvCache(min(rows, sum(request.samples for request in requests)), capacity)
        self._step: Step = partial(_step, policy, self._cache)
        if policy.step_recorder:
            self._step = RecordedSteps(self._step, self._cache, policy.device, policy.step_recorder())
        self._prompts: dict[int, _Prompt] = {}
        self._active: list[Draft] = []

    def write(self, drafts: Sequence[Draft]) -> None:
        """Finish every draft. Those of one request must be neighbours."""
        waiting = deque(drafts)
        while waiting or self._active:
            states = [self._advance()] if self._active else []
            joining = [waiting.popleft() for _ in range(min(len(waiting), self._cache.rows - len(self._active)))]
            states += self._admit(joining)
            logits = self._policy.logits(torch.cat(states), self._decoding.temperature or 1.0)
            extend(self._active, logits, self._decoding)
            self._retire()

    def _length(self, draft: Draft) -> int:
        """How many of its tokens are in the cache."""
        return len(self._contexts[draft.request].tokens) + len(draft.tokens) - 1

    def _advance(self) -> Tensor:
        rows = [(d.tokens[-1], self._starts[d.request] + len(d.tokens) - 1, self._length(d)) for d in self._active]
        return self._step(torch.tensor(rows).T, max(map(self._length, self._active)) + 1)

    def _admit(self, joining: Sequence[Draft]) -> list[Tensor]:
        if not joining:
            return []
        self._read_prompts(sorted({draft.request for draft in joining} - self._prompts.keys()))
        states = []
        for request, drafts in groupby(joining, lambda draft: draft.request):
            start = len(self._active)
            self._active += drafts
            self._cache.fill(slice(start, len(self._active)), self._prompts[request].past)
            states.append(self._prompts[request].state.expand(len(self._active) - start, -1))
        # Only the last request can have samples that still wait.
        self._prompts = {request: self._prompts[request]}
        return states

    def _read_prompts(self, requests: Sequence[int]) -> None:
        policy = self._policy
        for groups in policy.pack([(self._contexts[request], (0,)) for request in requests], self._prompt_budget):
            batch = MicroBatch(groups, policy.device)
            recorder = Recorder(policy.packed_attention(groups, policy.device, policy.precision))
            states = iter(policy.response_states(batch, recorder))
            for group, start in zip(groups, accumulate((group.width for group in groups), initial=0), strict=False):
                for member in group.responses:
                    self._prompts[requests[member]] = _Prompt(recorder.past(start, group.width), next(states))

    def _retire(self) -> None:
        """The last rows move into the holes that finished ones leave."""
        going_on = [row for row, draft in enumerate(self._active) if not draft.is_finished(self._decoding)]
        holes = sorted(set(range(len(going_on))) - set(going_on))
        if holes:
            movers = going_on[-len(holes) :]
            self._cache.move(movers, holes, max(self._length(self._active[row]) for row in movers))
            for hole, mover in zip(holes, movers, strict=True):
                self._active[hole] = self._active[mover]
        del self._active[len(going_on) :]
