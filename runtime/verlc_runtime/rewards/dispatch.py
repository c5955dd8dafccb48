"""Making a batch's calls: one by one in this process while they are quick, and side by side once they prove slow."""

import asyncio
import inspect
import os
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from copy import deepcopy
from dataclasses import replace
from queue import SimpleQueue
from typing import Any

from verlc.core.errors import VerlcError
from verlc_runtime.interrupts import raise_if_interrupted
from verlc_runtime.rewards.calls import CallResult, RewardCall, call_reward
from verlc_runtime.rewards.concurrency import ONE_BY_ONE, CallTimes, Concurrency
from verlc_runtime.rewards.loading import UserFunction
from verlc_runtime.rewards.module_state import snapshot
from verlc_runtime.rewards.process_state import shared_state
from verlc_runtime.rewards.timeouts import CallTimeout
from verlc_runtime.rewards.workers import Caller, RewardProcess

WORKERS_SHARE_OF_MEMORY = 0.25


class Dispatcher:
    def __init__(
        self,
        function: UserFunction,
        key: str,
        concurrency: int,
        timeout: CallTimeout,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self._function, self._key, self._limit, self._timeout = function, key, concurrency, timeout
        self._loop = loop
        self._awaits_each: bool | None = None
        """Whether each async call is awaited by itself, as a plain call would be. None until that is decided."""
        self._slow_times: CallTimes | None = None
        self._first_state: list[object] | None = None
        self._keeps_state = self._needs_process = False
        self._workers: dict[Concurrency, list[RewardProcess]] = {}

    def close(self) -> None:
        while self._workers:
            for worker in self._workers.popitem()[1]:
                worker.close()

    def results(self, calls: Sequence[RewardCall]) -> list[Any]:
        outcomes: dict[int, CallResult] = {}
        waiting, times = deque(range(len(calls))), CallTimes()
        while waiting:
            concurrency = self._concurrency()
            if callers := self._callers(concurrency):
                made = self._concurrently(
                    callers, {index: calls[index] for index in waiting}, alone=concurrency.threads == 1
                )
                outcomes |= made
                waiting = deque(index for index in waiting if index not in made)
                self._needs_process |= bool(waiting)
            else:
                index = waiting.popleft()
                outcomes[index] = self._call_in_process(calls[index], times)
        # A client that draws only for the pause before a retry goes back to threads.
        self._needs_process = any(outcome.needs_process for outcome in outcomes.values())
        return [outcomes[index].result for index in range(len(calls))]

    @contextmanager
    def timing_async_batch(self) -> Iterator[None]:
        """Async calls share one loop, and so one core. If they mostly compute, they go to the workers from now on."""
        times, generators = CallTimes(), shared_state()
        with times.timing():
            yield
        if self._first_state is None:
            self._first_state = snapshot(self._function)
        elif self._awaits_each is None and self._limit > 1 and times.is_busy:
            # Calls that share state or random numbers would score differently in another process.
            self._awaits_each = shared_state() == generators and snapshot(self._function) == self._first_state

    def _call_in_process(self, call: RewardCall, times: CallTimes) -> CallResult:
        self._timeout.begin(call.label)
        try:
            with nullcontext() if self._concurrency() != ONE_BY_ONE else times.timing():
                outcome = self._call_reward(call, alone=True)
        finally:
            raise_if_interrupted()
            self._timeout.end()
        if isinstance(outcome.result, VerlcError):
            raise outcome.result
        self._needs_process |= outcome.needs_process
        if inspect.isawaitable(outcome.result):
            return outcome
        if self._awaits_each and times.is_slow and times.waiting > times.computing:
            self._awaits_each, self._slow_times = False, None  # The shared loop had hidden how long each call waits.
        elif self._first_state is None:
            # What the first call sets up, such as a client, a worker can set up too.
            self._first_state = snapshot(self._function)
        elif times.is_slow and self._limit > 1 and times is not self._slow_times:
            self._keeps_state = self._keeps_state or snapshot(self._function) != self._first_state
            self._slow_times = times
        return outcome

    def _call_reward(self, call: RewardCall, alone: bool = False) -> CallResult:
        own = replace(call, positional=deepcopy(call.positional), keywords=deepcopy(call.keywords))
        return call_reward(self._function, own, alone=alone, loop=self._loop if self._awaits_each else None)

    def _concurrency(self) -> Concurrency:
        if not self._slow_times or self._limit == 1:
            return ONE_BY_ONE
        return self._slow_times.concurrency(
            self._limit, keeps_state=self._keeps_state, needs_process=self._needs_process
        )

    def _callers(self, concurrency: Concurrency) -> list[Caller]:
        """Empty while the processes load. The memory that the first one uses decides how many more can start."""
        if not concurrency.processes:
            return [self._call_reward] * concurrency.threads if concurrency.threads > 1 else []
        workers = self._workers.setdefault(concurrency, [])
        if not workers:
            workers.append(RewardProcess(self._function, self._key, concurrency.threads))
        if len(workers) == 1 and workers[0].is_ready():
            memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * WORKERS_SHARE_OF_MEMORY
            for _ in range(min(concurrency.processes, int(memory / workers[0].memory)) - 1):
                workers.append(RewardProcess(self._function, self._key, concurrency.threads))
        ready = [worker.is_ready() for worker in workers]
        return [caller for worker in workers for caller in worker.callers] if all(ready) else []

    def _concurrently(
        self, callers: Sequence[Caller], calls: dict[int, RewardCall], *, alone: bool
    ) -> dict[int, CallResult]:
        """It stops early, and leaves out the calls concerned, if threads turn out to disturb each other."""
        waiting, outcomes = deque(calls.items()), {}
        endings: SimpleQueue[BaseException | None] = SimpleQueue()

        def work(caller: Caller) -> None:
            try:
                while job := _next(waiting):
                    self._timeout.begin(job[1].label)
                    outcome = caller(job[1])
                    self._timeout.end()
                    if outcome.needs_process and not alone:
                        waiting.clear()
                    elif isinstance(outcome.result, VerlcError):
                        raise outcome.result
                    else:
                        outcomes[job[0]] = outcome
                endings.put(None)
            except BaseException as error:
                endings.put(error)

        used = callers[: len(calls)]
        try:
            for caller in used:
                threading.Thread(target=work, args=(caller,), daemon=True).start()
            for _ in used:
                if error := endings.get():
                    raise error
        except BaseException:
            waiting.clear()
            self.close()
            raise
        return outcomes


def _next(waiting: deque[tuple[int, RewardCall]]) -> tuple[int, RewardCall] | None:
    with suppress(IndexError):
        return waiting.popleft()
    return None
