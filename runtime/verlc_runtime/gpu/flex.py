"""Attention over a packed row in one kernel, which skips the blocks that are masked."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from verlc_runtime.models.packing import Group

BLOCK = 128


@cache
def _kernel(device: str) -> Any:
    """Uncompiled, it holds the whole square of scores, which serves only to test the mask."""
    return torch.compile(flex_attention, dynamic=True) if device == "cuda" else flex_attention


class FlexAttention:
    def __init__(self, groups: Sequence[Group], device: torch.device, dtype: torch.dtype) -> None:
        """A token sees the past of its own run of tokens, and of its group's first run, which is the prompt."""
        runs: list[int] = []
        prompts: list[int] = []
        for group in groups:
            prompt = len(runs)
            for length in (len(group.context.tokens), *group.read_lengths):
                runs += [len(runs)] * length
                prompts += [prompt] * length
        # The mask is asked about whole blocks.
        own, shared = (torch.tensor(ids + [-1] * (-len(ids) % BLOCK), device=device) for ids in (runs, prompts))

        def is_visible(row: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return (key <= query) & ((own[key] == own[query]) | (own[key] == shared[query]))

        self._mask = create_block_mask(is_visible, None, None, len(runs), len(runs), device=device, BLOCK_SIZE=BLOCK)

    def __call__(self, layer: Any, queries: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
        kernel = _kernel(queries.device.type)
        mixed: Tensor = kernel(queries, keys, values, block_mask=self._mask, scale=scale, enable_gqa=True)
        return mixed
