"""Making a batch's calls: one by one in this process while they are quick, and side by side once they prove slow."""

import inspect
import os
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from copy import deepcopy
from dataclasses import replace
from queue import SimpleQueue
from typing import Any

from verlc.core.errors import VerlcError
from verlc_runtime.interrupts import raise_if_interrupted
from verlc_runtime.rewards.calls import Call, Outcome, attempt
from verlc_runtime.rewards.deadline import Deadline
from verlc_runtime.rewards.loading import RewardFunction
from verlc_runtime.rewards.module_state import snapshot
from verlc_runtime.rewards.pace import ONE_BY_ONE, Layout, Pace
from verlc_runtime.rewards.workers import Lane, Worker

WORKERS_SHARE_OF_MEMORY = 0.25


class Dispatcher:
    def __init__(self, function: RewardFunction, key: str, concurrency: int, deadline: Deadline) -> None:
        self._function, self._key, self._limit, self._deadline = function, key, concurrency, deadline
        self._slow_pace: Pace | None = None
        self._first_state: list[object] | None = None
        self._keeps_state = self._needs_process = False
        self._workers: dict[Layout, list[Worker]] = {}

    def close(self) -> None:
        while self._workers:
            for worker in self._workers.popitem()[1]:
                worker.close()

    def results(self, calls: Sequence[Call]) -> list[Any]:
        outcomes: dict[int, Outcome] = {}
        waiting, pace = deque(range(len(calls))), Pace()
        while waiting:
            layout = self._layout()
            if lanes := self._lanes(layout):
                made = self._side_by_side(lanes, {index: calls[index] for index in waiting}, alone=layout.threads == 1)
                outcomes |= made
                waiting = deque(index for index in waiting if index not in made)
                self._needs_process |= bool(waiting)
            else:
                index = waiting.popleft()
                outcomes[index] = self._here(calls[index], pace)
        # A client that draws only for the pause before a retry goes back to threads.
        self._needs_process = any(outcome.needs_process for outcome in outcomes.values())
        return [outcomes[index].result for index in range(len(calls))]

    def _here(self, call: Call, pace: Pace) -> Outcome:
        self._deadline.begin(call.subject)
        try:
            with nullcontext() if self._layout() != ONE_BY_ONE else pace.measuring():
                outcome = self._attempt(call, alone=True)
        finally:
            raise_if_interrupted()
            self._deadline.end()
        if isinstance(outcome.result, VerlcError):
            raise outcome.result
        self._needs_process |= outcome.needs_process
        if inspect.isawaitable(outcome.result):
            self._limit = 1
        if self._first_state is None:
            # What the first call sets up, such as a client, a worker can set up too.
            self._first_state = snapshot(self._function)
        elif pace.is_slow and self._limit > 1 and pace is not self._slow_pace:
            self._keeps_state = self._keeps_state or snapshot(self._function) != self._first_state
            self._slow_pace = pace
        return outcome

    def _attempt(self, call: Call, alone: bool = False) -> Outcome:
        own = replace(call, positional=deepcopy(call.positional), keywords=deepcopy(call.keywords))
        return attempt(self._function, own, alone=alone)

    def _layout(self) -> Layout:
        if not self._slow_pace or self._limit == 1:
            return ONE_BY_ONE
        return self._slow_pace.layout(self._limit, keeps_state=self._keeps_state, needs_process=self._needs_process)

    def _lanes(self, layout: Layout) -> list[Lane]:
        """None while the workers load. The first shows how many of them the memory allows."""
        if not layout.processes:
            return [self._attempt] * layout.threads if layout.threads > 1 else []
        workers = self._workers.setdefault(layout, [])
        if not workers:
            workers.append(Worker(self._function, self._key, layout.threads))
        if len(workers) == 1 and workers[0].is_ready():
            memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * WORKERS_SHARE_OF_MEMORY
            for _ in range(min(layout.processes, int(memory / workers[0].memory)) - 1):
                workers.append(Worker(self._function, self._key, layout.threads))
        ready = [worker.is_ready() for worker in workers]
        return [lane for worker in workers for lane in worker.lanes] if all(ready) else []

    def _side_by_side(self, lanes: Sequence[Lane], calls: dict[int, Call], *, alone: bool) -> dict[int, Outcome]:
        """It stops early, and leaves out the calls concerned, if threads turn out to disturb each other."""
        waiting, outcomes = deque(calls.items()), {}
        endings: SimpleQueue[BaseException | None] = SimpleQueue()

        def work(lane: Lane) -> None:
            try:
                while job := _next(waiting):
                    self._deadline.begin(job[1].subject)
                    outcome = lane(job[1])
                    self._deadline.end()
                    if outcome.needs_process and not alone:
                        waiting.clear()
                    elif isinstance(outcome.result, VerlcError):
                        raise outcome.result
                    else:
                        outcomes[job[0]] = outcome
                endings.put(None)
            except BaseException as error:
                endings.put(error)

        used = lanes[: len(calls)]
        try:
            for lane in used:
                threading.Thread(target=work, args=(lane,), daemon=True).start()
            for _ in used:
                if error := endings.get():
                    raise error
        except BaseException:
            waiting.clear()
            self.close()
            raise
        return outcomes


def _next(waiting: deque[tuple[int, Call]]) -> tuple[int, Call] | None:
    with suppress(IndexError):
        return waiting.popleft()
    return None
