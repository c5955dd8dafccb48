"""A model without its head: from packed tokens to hidden states."""

from __future__ import annotations

import inspect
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


class Trunk:
    def __init__(self, model: Any, precision: torch.dtype) -> None:
        # It learns in eval mode too: that is the one switch that turns off every kind of dropout.
        self.model = model.eval()
        self.precision = precision
        self.device: torch.device = model.device
        self.has_adapter = isinstance(model, PeftModel)
        self.stock = model.get_base_model() if self.has_adapter else model
        self._config = self.stock.config.get_text_config()
        self._decoder = self.stock.base_model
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

    def response_states(self, batch: MicroBatch) -> Tensor:
        """For each of `batch.targets`, the state that predicts it."""
        states = self.states(batch.tokens, batch.attention_bias(self.precision), batch.positions)
        return states.flatten(0, 1).index_select(0, batch.sources)

    def checkpoint_layers(self) -> None:
        """transformers' own switch acts only in training mode, which would bring dropout back."""
        layers = [module for module in self.model.modules() if isinstance(module, GradientCheckpointingLayer)]
        if not layers:
            raise VerlcError(
                f"{type(self._decoder).__name__} does not mark its layers for gradient checkpointing",
                "set `placement.gradient_checkpointing: false`",
            )
        for layer in layers:
            layer.forward = partial(recomputed, layer.forward)


def recomputed(function: Any, /, *positional: Any, **keywords: Any) -> Any:
    """Call `function`, keeping only its inputs for the backward pass."""
    if not torch.is_grad_enabled():
        return function(*positional, **keywords)
    return checkpoint(partial(function, **keywords), *positional, use_reentrant=False)
