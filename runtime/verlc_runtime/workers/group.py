"""Calling like objects together, wherever they live."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from operator import attrgetter
from typing import Any, Protocol

from verlc_runtime.failures import WorkerLostError

# After a peer's death, its neighbours' collectives fail a little before Ray reports it.
DEATH_NOTICE_SECONDS = 3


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


def together(*calls: Callable[[], object]) -> None:
    """Calls on different pools that wait for each other. It ends at the first failure, which the rest may never see."""
    threads = ThreadPoolExecutor(len(calls))
    futures = [threads.submit(call) for call in calls]
    threads.shutdown(wait=False)
    wait(futures, return_when=FIRST_EXCEPTION)
    errors = [error for future in wait(futures, DEATH_NOTICE_SECONDS).done if (error := future.exception())]
    if errors:
        raise max(errors, key=lambda error: isinstance(error, WorkerLostError))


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
