"""A causal language model as a policy: its decoder and its output head, run apart so that logits stay few."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from verlc_runtime.models.packing import MicroBatch
from verlc_runtime.models.trunk import Trunk, recomputed

LOGITS_AT_ONCE = 2**24


class Policy(Trunk):
    def __init__(self, model: Any, precision: torch.dtype, temperature: float) -> None:
        super().__init__(model, precision)
        self.temperature = temperature
        self._head = self.stock.get_output_embeddings()

    def next_token_logprobs(self, states: Tensor) -> Tensor:
        """Over the whole vocabulary, in float32, at the sampling temperature."""
        logits: Tensor = self._head(states).float()
        # What Cohere, Granite and Gemma do after their heads. `check_packing` catches any other such step.
        scale = (getattr(self._config, "logit_scale", None) or 1) / (getattr(self._config, "logits_scaling", None) or 1)
        if cap := getattr(self._config, "final_logit_softcapping", None):
            logits = cap * (logits / cap).tanh()
        if scale != self.temperature:
            logits = logits * (scale / self.temperature)
        return logits.log_softmax(dim=-1)

    def evaluate(self, batch: MicroBatch, *, entropy_gradient: bool = False) -> tuple[Tensor, Tensor]:
        """The log-probability of each response token and the entropy there, laid out like `batch.response_mask`."""
        with self.autocast():
            states = self.response_states(batch)
            size = max(1, LOGITS_AT_ONCE // self._config.vocab_size)
            chunks = [
                recomputed(self._evaluate_chunk, *chunk, entropy_gradient)
                for chunk in zip(torch.split(states, size), torch.split(batch.targets, size), strict=True)
            ]
        logprobs, entropy = (batch.by_sequence(torch.cat(parts)) for parts in zip(*chunks, strict=True))
        return logprobs, entropy

    def _evaluate_chunk(self, states: Tensor, targets: Tensor, entropy_gradient: bool) -> tuple[Tensor, Tensor]:
        logprobs = self.next_token_logprobs(states)
        chosen = logprobs.gather(1, targets[:, None])[:, 0]
        spread = logprobs if entropy_gradient else logprobs.detach()
        return chosen, -(spread.exp() * spread).sum(dim=1)

    @contextmanager
    def without_adapter(self) -> Iterator[Policy]:
        with self.model.disable_adapter():
            yield self

    def frozen_copy(self) -> Policy:
        return Policy(deepcopy(self.model).requires_grad_(False), self.precision, self.temperature)
