"""The keys and values of the sequences that are being decoded, in rows that are allocated once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from verlc_runtime.models.attention import Attention, attend_with_bias

Past = dict[Any, tuple[Tensor, Tensor]]
"""Each layer's keys and values."""


def on_host(past: Past) -> Past:
    """A copy, which holds no larger tensor alive."""
    return {layer: (keys.to("cpu", copy=True), values.to("cpu", copy=True)) for layer, (keys, values) in past.items()}


class KvRecorder:
    """An attention that keeps the keys and values that it sees."""

    def __init__(self, attention: Attention) -> None:
        self._attention = attention
        self._seen: Past = {}

    def __call__(self, layer: Any, queries: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
        self._seen[layer] = keys, values
        return self._attention(layer, queries, keys, values, scale)

    def past(self, start: int, length: int) -> Past:
        span = slice(start, start + length)
        return {layer: (keys[0, :, span], values[0, :, span]) for layer, (keys, values) in self._seen.items()}


class KvCache:
    """The sequences in use are always its first rows.

    Each holds a copy of its prompt: torch's fused attention cannot read one sequence from two places.
    """

    def __init__(self, rows: int, capacity: int, device: torch.device) -> None:
        self.rows, self.capacity, self._device = rows, capacity, device
        self._layers: Past = {}

    def fill(self, rows: slice, past: Past, start: int = 0) -> int:
        """Gives the place after what it wrote."""
        for layer, pair in past.items():
            if layer not in self._layers:
                shapes = ((self.rows, len(part), self.capacity, part.shape[2]) for part in pair)
                keys, values = (pair[0].new_zeros(shape, device=self._device) for shape in shapes)
                self._layers[layer] = keys, values
            for stored, part in zip(self._layers[layer], pair, strict=True):
                stored[rows, :, start : start + part.shape[1]] = part.to(self._device)
        return start + part.shape[1]

    def read(self, row: int, start: int, stop: int) -> Past:
        span = slice(start, stop)
        return {layer: (keys[row, :, span], values[row, :, span]) for layer, (keys, values) in self._layers.items()}

    def continuing(self, spans: Sequence[tuple[int, int, int]]) -> Attention:
        """For a packed row that holds, for each span, the tokens of a row of the cache from a start to a stop."""
        some_keys, _ = next(iter(self._layers.values()))
        biases = [some_keys.new_full((stop - start, stop), -torch.inf).triu_(start + 1) for _, start, stop in spans]

        def attend(layer: Any, queries: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
            pieces = (torch.split(tensor, list(map(len, biases)), dim=2) for tensor in (queries, keys, values))
            mixed = []
            for (row, start, stop), bias, own, *new in zip(spans, biases, *pieces, strict=True):
                seen = [stored[row : row + 1, :, :stop] for stored in self._layers[layer]]
                for stored, part in zip(seen, new, strict=True):
                    stored[:, :, start:] = part
                mixed.append(attend_with_bias(own, seen[0], seen[1], bias, scale))
            return torch.cat(mixed, dim=2)

        return attend

    def move(self, sources: Tensor, targets: Tensor, width: int) -> None:
        for pair in self._layers.values():
            for stored in pair:
                stored[targets, :, :width] = stored[sources, :, :width]

    def attention(self, lengths: Tensor, width: int) -> Attention:
        """For one new token in each of the first rows, which hold `lengths` tokens, all below `width`."""
        rows = torch.arange(len(lengths), device=lengths.device)
        hidden = (torch.arange(width, device=lengths.device) > lengths[:, None])[:, None, None]
        # A boolean mask would be converted to this in every layer.
        some_keys, _ = next(iter(self._layers.values()))
        bias = some_keys.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)

        def attend(layer: Any, queries: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
            for stored, new in zip(self._layers[layer], (keys, values), strict=True):
                stored[rows, :, lengths] = new[:, :, 0]
            keys, values = (stored[: len(rows), :, :width] for stored in self._layers[layer])
            # The heads that share a key head go in as if they were several tokens, so that nothing is copied.
            folded = queries.reshape(len(rows), keys.shape[1], -1, queries.shape[3])
            mixed = scaled_dot_product_attention(folded, keys, values, bias, scale=scale)
            return mixed.reshape(*queries.shape[:3], -1)

        return attend
