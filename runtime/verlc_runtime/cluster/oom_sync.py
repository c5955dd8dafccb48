"""Making a rank's lack of memory every rank's, so that none is left waiting in a collective."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import distributed
from torch.distributed.fsdp._fully_shard._fsdp_collectives import DefaultAllGather, DefaultReduceScatter

from verlc_runtime.failures import is_out_of_memory


class Lockstep:
    """Ranks vote before each collective. One that has failed votes once more, against, so all stop at the same one.

    The vote passes between the hosts, which run ahead of their GPUs, and waits for no device.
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


class _Checked:
    def __init__(self, lockstep: Lockstep) -> None:
        self._lockstep = lockstep

    def __call__(self, *positional: Any, **keywords: Any) -> Any:
        self._lockstep.check()
        return super().__call__(*positional, **keywords)  # type: ignore[misc]


class CheckedAllGather(_Checked, DefaultAllGather):
    pass


class CheckedReduceScatter(_Checked, DefaultReduceScatter):
    pass
