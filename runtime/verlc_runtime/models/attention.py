"""Attention over packed rows, plugged into transformers' models in place of their own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from verlc.recipe.limits import NARROWEST_BLOCK
from verlc_runtime.devices import upload
from verlc_runtime.models.packing import Group

IMPLEMENTATION = "verlc"


class Attention(Protocol):
    def __call__(self, layer: Any, queries: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
        """All tensors have the shape (rows, heads, tokens, features). `layer` is the module that asks."""


def _dispatch(
    layer: Any,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    *mask: Any,
    attention: Attention | None = None,
    **rest: Any,
) -> Any:
    """A vision tower, and any call that brings no `attention`, gets the stock function."""
    if attention is None or not getattr(layer, "is_causal", True):
        return sdpa_attention_forward(layer, queries, keys, values, *mask, **rest)
    # Under autocast, the rotary step leaves queries and keys in float32.
    mixed = attention(layer, queries.to(values.dtype), keys.to(values.dtype), values, rest.get("scaling"))
    return mixed.transpose(1, 2).contiguous(), None


AttentionInterface.register(IMPLEMENTATION, _dispatch)
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)


@dataclass(frozen=True)
class _Block:
    """Some responses of one group, which attend together."""

    width: int
    bias: Tensor | None
    """None for a single response that is cheaper to run causally, with the prompt's queries in front."""


class BlockAttention:
    """One call for each prompt and one for each block of its responses, so the cost follows the blocks in use."""

    def __init__(self, groups: Sequence[Group], device: torch.device, dtype: torch.dtype) -> None:
        self._groups = [
            (len(group.context.tokens), list(_blocks(len(group.context.tokens), group.read_lengths, device, dtype)))
            for group in groups
        ]
        self._widths = [width for prompt, blocks in self._groups for width in (prompt, *(b.width for b in blocks))]

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, layer: Any, queries: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
        pieces = zip(*(torch.split(tensor, self._widths, dim=2) for tensor in (queries, keys, values)), strict=True)
        mixed = []
        for prompt_width, blocks in self._groups:
            prompt = next(pieces)
            mixed.append(attend_with_bias(prompt[0], prompt[1], prompt[2], None, scale))
            for block in blocks:
                own = next(pieces)
                seen = [torch.cat(pair, dim=2) for pair in zip(prompt[1:], own[1:], strict=True)]
                if block.bias is None:
                    both = torch.cat([prompt[0], own[0]], dim=2)
                    mixed.append(attend_with_bias(both, seen[0], seen[1], None, scale)[:, :, prompt_width:])
                else:
                    mixed.append(attend_with_bias(own[0], seen[0], seen[1], block.bias, scale))
        return torch.cat([part.transpose(1, 2) for part in mixed], dim=1).transpose(1, 2)


def _blocks(prompt: int, lengths: Sequence[int], device: torch.device, dtype: torch.dtype) -> Iterator[_Block]:
    """Wider blocks copy the prompt's keys less often, and narrower ones waste less on masked pairs."""
    runs: list[list[int]] = []
    for length in filter(None, lengths):
        if not runs or sum(runs[-1]) + length > max(NARROWEST_BLOCK, prompt // 2):
            runs.append([])
        runs[-1].append(length)
    for run in runs:
        width = sum(run)
        if len(run) == 1 and width >= prompt:
            yield _Block(width, None)
            continue
        owners = upload(torch.tensor([owner for owner, length in enumerate(run) for _ in range(length)]), device)
        bias = torch.zeros(width, prompt + width, device=device, dtype=dtype)
        bias[:, prompt:].masked_fill_(~(owners[:, None] == owners).tril(), -torch.inf)
        yield _Block(width, bias)


def attend_with_bias(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, scale: float | None) -> Tensor:
    if bias is not None and queries.is_cuda:
        # The CUDA kernel that takes a mask cannot share heads.
        keys, values = (part.repeat_interleave(queries.shape[1] // part.shape[1], dim=1) for part in (keys, values))
    return scaled_dot_product_attention(
        queries, keys, values, bias, is_causal=bias is None, scale=scale, enable_gqa=True
    )
