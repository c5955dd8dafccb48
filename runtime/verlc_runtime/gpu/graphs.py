"""Replaying a recorded decoding step, which saves launching each of its kernels from Python."""

from collections.abc import Callable

import torch
from torch import Tensor

from verlc_runtime.rollout.cache import KvCache

NARROWEST = 256

Step = Callable[[Tensor, int], Tensor]
Record = Callable[[Callable[[], Tensor]], Callable[[], Tensor]]


class CudaGraphs:
    """Records work whose tensors stay where they are. Its graphs share their memory."""

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, work: Callable[[], Tensor]) -> Callable[[], Tensor]:
        # Libraries set themselves up on the first call, which a recording must not hold.
        aside = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        aside.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(aside):
            work()
        torch.cuda.current_stream().wait_stream(aside)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self._pool):
            output = work()

        def replay() -> Tensor:
            graph.replay()
            return output

        return replay


class RecordedSteps:
    """A recording has fixed shapes, so rows and widths are rounded up to a few. The spare rows hold no sequence."""

    def __init__(self, step: Step, cache: KvCache, device: torch.device, record: Record) -> None:
        self._step, self._cache, self._device, self._record = step, cache, device, record
        self._recorded: dict[tuple[int, int], tuple[Tensor, Callable[[], Tensor]]] = {}

    def __call__(self, inputs: Tensor, width: int) -> Tensor:
        used = inputs.shape[1]
        rows, width = min(_rounded(used), self._cache.rows), min(max(_rounded(width), NARROWEST), self._cache.capacity)
        padded = torch.nn.functional.pad(inputs, (0, rows - used))
        if (rows, width) not in self._recorded:
            fixed = padded.to(self._device, copy=True)
            self._recorded[rows, width] = fixed, self._record(lambda: self._step(fixed, width))
        fixed, replay = self._recorded[rows, width]
        fixed.copy_(padded)
        return replay()[:used].clone()


def _rounded(number: int) -> int:
    return 1 << (number - 1).bit_length()
