"""When one rank runs out of memory, all ranks raise that error, so that none is left waiting in a collective."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import distributed
from torch.distributed.fsdp._fully_shard._fsdp_collectives import DefaultAllGather, DefaultReduceScatter

from verlc_runtime.failures import is_out_of_memory


class OomSync:
    """Before each collective, the ranks vote on whether to go on. A rank that has run out of memory votes no.

    The vote is a collective on the CPU, so it does not wait for the GPUs.
    """

    def __init__(self) -> None:
        self._is_voting = False

    @contextmanager
    def voting(self) -> Iterator[None]:
        self._is_voting = True
        try:
            yield
            self.check()
        except Exception as error:
            if self._is_voting and is_out_of_memory(error):
                _all_agree(False)
            raise
        finally:
            self._is_voting = False

    def check(self) -> None:
        if self._is_voting and not _all_agree(True):
            self._is_voting = False
            raise torch.OutOfMemoryError("another worker is out of memory")


def _all_agree(vote: bool) -> bool:
    ballot = torch.tensor(int(vote))
    distributed.all_reduce(ballot, distributed.ReduceOp.MIN)
    return bool(ballot.item())


class _VotingCollective:
    def __init__(self, oom_sync: OomSync) -> None:
        self._oom_sync = oom_sync

    def __call__(self, *positional: Any, **keywords: Any) -> Any:
        self._oom_sync.check()
        return super().__call__(*positional, **keywords)  # type: ignore[misc]


class CheckedAllGather(_VotingCollective, DefaultAllGather):
    pass


class CheckedReduceScatter(_VotingCollective, DefaultReduceScatter):
    pass
