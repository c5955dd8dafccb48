"""Dividing work evenly among workers, and putting their results back in order."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TypeVar

from verlc_runtime.models.packing import Context, TokenSequence

T = TypeVar("T")


def balance(costs: Sequence[int], workers: int) -> list[list[int]]:
    """The indices that each worker takes, in order. The costliest item goes first, to the worker with least load."""
    shares: list[list[int]] = [[] for _ in range(workers)]
    loads = [0] * workers
    for index in sorted(range(len(costs)), key=lambda index: -costs[index]):
        lightest = loads.index(min(loads))
        shares[lightest].append(index)
        loads[lightest] += costs[index]
    return list(map(sorted, shares))


def in_order(shares: Sequence[Sequence[int]], results: Sequence[Sequence[T]]) -> list[T]:
    found = {
        index: one for share, some in zip(shares, results, strict=True) for index, one in zip(share, some, strict=True)
    }
    return [found[index] for index in range(len(found))]


def split_by_tokens(sequences: Sequence[TokenSequence], ranks: int) -> list[list[int]]:
    """A group stays together, so that its prompt runs once, unless it is more than one rank's share."""
    groups: dict[Context, list[int]] = defaultdict(list)
    tokens: Counter[Context] = Counter()
    for index, (context, response) in enumerate(sequences):
        groups[context].append(index)
        tokens[context] += len(response)
    fair = (tokens.total() + sum(len(context.tokens) for context in groups)) / ranks
    pieces = []
    for context, members in groups.items():
        count = min(len(members), math.ceil(tokens[context] / fair))
        pieces += [members[start::count] for start in range(count)]
    costs = [len(sequences[piece[0]][0].tokens) + sum(len(sequences[i][1]) for i in piece) for piece in pieces]
    return [sorted(index for place in share for index in pieces[place]) for share in balance(costs, ranks)]
