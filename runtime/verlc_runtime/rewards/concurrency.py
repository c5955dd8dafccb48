"""Measuring where a reward's time goes, and choosing how many calls to make at once."""

import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

# A quicker batch gains nothing from concurrency, and a quicker call takes longer to send to a process than to make.
SLOW_BATCH_SECONDS = 0.2
SLOW_CALL_SECONDS = 0.001
MOST_PROCESSES = 32
# For calls that wait, but cannot share a process.
WAITING_PROCESSES = 16


@dataclass(frozen=True)
class Concurrency:
    processes: int
    """Zero for the training process."""
    threads: int


ONE_BY_ONE = Concurrency(0, 1)


@dataclass
class CallTimes:
    """Totals over calls made one by one."""

    calls: int = 0
    computing: float = 0.0
    waiting: float = 0.0
    in_other_threads: float = 0.0

    @contextmanager
    def timing(self) -> Iterator[None]:
        modules, before = len(sys.modules), _clocks()
        yield
        passed, own, everyone, children = (now - then for now, then in zip(_clocks(), before, strict=True))
        if len(sys.modules) == modules:  # An import happens only once.
            self.calls += 1
            self.computing += own + children
            self.waiting += max(0.0, passed - own - children)
            self.in_other_threads += everyone - own

    @property
    def is_slow(self) -> bool:
        return self.calls > 1 and self.computing + self.waiting > max(
            SLOW_BATCH_SECONDS, self.calls * SLOW_CALL_SECONDS
        )

    @property
    def is_busy(self) -> bool:
        return self.computing > max(SLOW_BATCH_SECONDS, self.waiting)

    def concurrency(self, limit: int, *, keeps_state: bool, needs_process: bool) -> Concurrency:
        cores, waits = min(core_count(), MOST_PROCESSES), self.waiting > self.computing
        busy_share = max(self.computing / (self.computing + self.waiting), 1e-6)
        calls = min(limit, math.ceil(cores / busy_share) if waits else cores)
        uses_cores_itself = not waits and self.in_other_threads > self.computing / 2
        if calls == 1 or uses_cores_itself:
            return ONE_BY_ONE
        if keeps_state:
            return Concurrency(0, calls) if waits and not needs_process else ONE_BY_ONE
        if needs_process or not waits:
            return Concurrency(min(calls, max(cores, WAITING_PROCESSES)), 1)
        processes = min(cores, math.ceil(calls * busy_share))
        return Concurrency(processes, calls // processes)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _clocks() -> tuple[float, float, float, float]:
    """Elapsed time, and the CPU time of this thread, this process and its children.

    The first leaves out the time spent queueing for a core, so that a busy machine makes no reward look slow.
    """
    while True:
        queued, now = _queued_seconds(), time.monotonic()
        if queued == _queued_seconds():
            used = os.times()
            return now - queued, time.thread_time(), time.process_time(), used.children_user + used.children_system


def _queued_seconds() -> float:
    with suppress(OSError), open("/proc/thread-self/schedstat", "rb", buffering=0) as file:  # noqa: PTH123
        return int(file.read(100).split()[1]) / 1e9
    return 0.0
