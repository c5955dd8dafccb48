"""A causal language model as a policy: its decoder and its output head, run apart so that logits stay few."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import Cache
from transformers.modeling_layers import GradientCheckpointingLayer

from verlc.errors import VerlcError
from verlc_runtime.models.packing import MicroBatch

LOGITS_AT_ONCE = 2**24


class Policy:
    def __init__(self, model: Any, precision: torch.dtype, temperature: float) -> None:
        # It learns in eval mode too: that is the one switch that turns off every kind of dropout.
        self.model = model.eval()
        self.precision = precision
        self.temperature = temperature
        self.device: torch.device = model.device
        self.has_adapter = isinstance(model, PeftModel)
        self.stock = model.get_base_model() if self.has_adapter else model
        self._config = self.stock.config.get_text_config()
        self._decoder = self.stock.base_model
        self._head = self.stock.get_output_embeddings()
        # transformers renamed this argument within version 5.
        renamed = "cache" in inspect.signature(self._decoder.forward).parameters
        self._cache_keyword = "cache" if renamed else "past_key_values"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == torch.bfloat16)

    def states(self, tokens: Tensor, mask: Tensor, positions: Tensor, cache: Cache | None = None) -> Tensor:
        caching = {"use_cache": False} if cache is None else {"use_cache": True, self._cache_keyword: cache}
        output = self._decoder(input_ids=tokens, attention_mask=mask, position_ids=positions, **caching)
        states: Tensor = output.last_hidden_state
        return states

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
            states = self.states(batch.tokens, batch.attention_bias(self.precision), batch.positions)
            states = states.flatten(0, 1).index_select(0, batch.sources)
            size = max(1, LOGITS_AT_ONCE // self._config.vocab_size)
            chunks = [
                _recomputed(self._evaluate_chunk, *chunk, entropy_gradient)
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

    def checkpoint_layers(self) -> None:
        """transformers' own switch acts only in training mode, which would bring dropout back."""
        layers = [module for module in self.model.modules() if isinstance(module, GradientCheckpointingLayer)]
        if not layers:
            raise VerlcError(
                f"{type(self._decoder).__name__} does not mark its layers for gradient checkpointing",
                "set `placement.gradient_checkpointing: false`",
            )
        for layer in layers:
            layer.forward = partial(_recomputed, layer.forward)


def _recomputed(function: Any, /, *positional: Any, **keywords: Any) -> Any:
    """Call `function`, keeping only its inputs for the backward pass."""
    if not torch.is_grad_enabled():
        return function(*positional, **keywords)
    return checkpoint(partial(function, **keywords), *positional, use_reentrant=False)
