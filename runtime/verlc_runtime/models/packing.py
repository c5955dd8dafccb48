"""Packed rows: a prompt once, followed by all its responses, none of which can see another.

tokens     p0 p1 p2 a0 a1 b0        The responses are a0 a1 a2 and b0 b1. Their last tokens are
positions   0  1  2  3  4  3        only predicted, never read, so they take no room. The state
segments    0  0  0  1  1  2        at p2 predicts both a0 and b0.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

Tokens = tuple[int, ...]
PROMPT_SEGMENT = 0
PADDING_SEGMENT = -1


@dataclass(frozen=True)
class MicroBatch:
    members: list[int]
    """Which of the packed sequences it holds, in the order of `targets` and `response_mask`."""
    tokens: Tensor
    positions: Tensor
    segments: Tensor
    sources: Tensor
    """For each response token, the place in the flattened rows whose state predicts it."""
    targets: Tensor
    response_mask: Tensor
    """Of the shape (members, longest response)."""

    def attention_bias(self, dtype: torch.dtype) -> Tensor:
        """Additive, of the shape (rows, 1, width, width): a token sees the prompt and its own past."""
        queries, keys = self.segments[:, :, None], self.segments[:, None, :]
        visible = ((keys == PROMPT_SEGMENT) | (keys == queries)).tril()
        return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min)[:, None]

    def by_sequence(self, values: Tensor) -> Tensor:
        """One value per target, laid out like `response_mask`."""
        return values.new_zeros(self.response_mask.shape).masked_scatter(self.response_mask, values)


@dataclass
class _Row:
    prompt: Tokens
    width: int
    responses: dict[int, Tokens] = field(default_factory=dict)


def pack(sequences: Sequence[tuple[Tokens, Tokens]], budget: int, device: torch.device) -> Iterator[MicroBatch]:
    """Pack (prompt, response) pairs into micro-batches of at most `budget` tokens, padding included.

    Rows are stacked rather than joined end to end, because masked attention costs the square of a row's width.
    """
    rows = sorted(_fill_rows(sequences, budget), key=lambda row: -row.width)
    start = 0
    while start < len(rows):
        count = max(1, budget // rows[start].width)
        yield _collate(rows[start : start + count], device)
        start += count


def _fill_rows(sequences: Sequence[tuple[Tokens, Tokens]], budget: int) -> list[_Row]:
    """A prompt is repeated only when its responses overflow the budget."""
    rows: list[_Row] = []
    open_rows: dict[Tokens, _Row] = {}
    for index, (prompt, response) in enumerate(sequences):
        row = open_rows.get(prompt)
        if row is None or row.width + len(response) - 1 > budget:
            row = open_rows[prompt] = _Row(prompt, len(prompt))
            rows.append(row)
        row.responses[index] = response
        row.width += len(response) - 1
    return rows


def _lay_out(row: _Row) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The row's tokens, positions, segments and sources."""
    start = len(row.prompt)
    tokens, positions, segments = list(row.prompt), list(range(start)), [PROMPT_SEGMENT] * start
    sources: list[int] = []
    for segment, response in enumerate(row.responses.values(), start=1):
        read = response[:-1]
        sources += [start - 1, *range(len(tokens), len(tokens) + len(read))]
        tokens += read
        positions += range(start, start + len(read))
        segments += [segment] * len(read)
    return torch.tensor(tokens), torch.tensor(positions), torch.tensor(segments), torch.tensor(sources)


def _collate(rows: Sequence[_Row], device: torch.device) -> MicroBatch:
    tokens, positions, segments, sources = map(list, zip(*map(_lay_out, rows), strict=True))
    width = max(row.width for row in rows)
    responses = {index: response for row in rows for index, response in row.responses.items()}
    lengths = torch.tensor([len(response) for response in responses.values()])
    return MicroBatch(
        members=list(responses),
        tokens=pad_sequence(tokens, batch_first=True).to(device),
        positions=pad_sequence(positions, batch_first=True).to(device),
        segments=pad_sequence(segments, batch_first=True, padding_value=PADDING_SEGMENT).to(device),
        sources=torch.cat([places + number * width for number, places in enumerate(sources)]).to(device),
        targets=torch.tensor([token for response in responses.values() for token in response], device=device),
        response_mask=(torch.arange(int(lengths.max())) < lengths[:, None]).to(device),
    )
