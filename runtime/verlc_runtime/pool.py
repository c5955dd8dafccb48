"""Calling like objects together, wherever they live."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Protocol


class Pool(Protocol):
    def __len__(self) -> int: ...

    def each(self, method: str, *arguments: Any) -> list[Any]:
        """Every member gets the same arguments."""

    def apart(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Every member gets its own."""


class InProcess:
    def __init__(self, member: object) -> None:
        self._member = member

    def __len__(self) -> int:
        return 1

    def each(self, method: str, *arguments: Any) -> list[Any]:
        return [attrgetter(method)(self._member)(*arguments)]

    def apart(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        return self.each(method, *arguments[0])


def balance(costs: Sequence[int], members: int) -> list[list[int]]:
    """The indices that each member takes, in order. The costliest goes first, to whoever has least."""
    shares: list[list[int]] = [[] for _ in range(members)]
    loads = [0] * members
    for index in sorted(range(len(costs)), key=lambda index: -costs[index]):
        lightest = loads.index(min(loads))
        shares[lightest].append(index)
        loads[lightest] += costs[index]
    return list(map(sorted, shares))


def in_order(shares: Sequence[Sequence[int]], results: Sequence[Sequence[Any]]) -> list[Any]:
    found = {
        index: one for share, some in zip(shares, results, strict=True) for index, one in zip(share, some, strict=True)
    }
    return [found[index] for index in range(len(found))]
