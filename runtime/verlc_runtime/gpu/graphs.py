"""Replaying a recorded decoding step, which saves launching each of its kernels from Python."""

from collections.abc import Callable, Hashable

import torch

Work = Callable[[], None]
Record = Callable[[Work], Work]
"""Does the work once, and gives what does it again, on the same tensors."""


class CudaGraphs:
    """Its graphs share their memory. They can replay in any order, because work leaves its results in older tensors."""

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]

    def __call__(self, work: Work) -> Work:
        # Libraries set themselves up on a stream's first call, which a recording must not hold.
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            work()
        torch.cuda.current_stream().wait_stream(self._stream)
        graph = torch.cuda.CUDAGraph()
        # Recording runs no kernel. If it fails, torch stays on its stream, so the outer block moves back.
        with (
            torch.cuda.stream(torch.cuda.current_stream()),
            torch.cuda.graph(graph, pool=self._pool, stream=self._stream),
        ):
            work()
        return graph.replay


class RecordedSteps:
    def __init__(self, record: Record) -> None:
        self._record = record
        self._replays: dict[Hashable, Work] = {}

    def run(self, key: Hashable, work: Work) -> None:
        """`key` must hold all that the work depends on, other than what is in its tensors."""
        if key in self._replays:
            self._replays[key]()
            return
        # Autocast's copies of the weights are freed after this call, and would miss the next update.
        cached = torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)
        try:
            self._replays[key] = self._record(work)
        finally:
            torch.set_autocast_cache_enabled(cached)


def bucket(size: int, least: int) -> int:
    """The next of 2, 3, 4, 6, 8, 12 and so on, from `least`. A recording has fixed shapes, so there must be few."""
    size = max(size, least)
    unit = 1 << max(size.bit_length() - 2, 0)
    return -(-size // unit) * unit
