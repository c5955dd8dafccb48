"""Processes that each load the reward afresh. None is forked, as the trainer holds torch's threads, CUDA and Ray."""

import asyncio
import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import Any

from verlc.core.errors import VerlcError
from verlc_runtime.rewards.calls import CallResult, RewardCall, call_reward, read_score
from verlc_runtime.rewards.loading import UserFunction, load_function, user_code
from verlc_runtime.rewards.process_state import generator_count, restoring_state

Caller = Callable[[RewardCall], CallResult]
# With `-m`, a file in the working directory could shadow a standard module.
PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(sys.argv[1])"
SET_PARENT_DEATH_SIGNAL = 1


class RewardProcess:
    def __init__(self, function: UserFunction, key: str, threads: int) -> None:
        self._function = function
        self._ends, theirs = zip(*(Pipe() for _ in range(threads)), strict=True)
        numbers = [end.fileno() for end in theirs]
        command = [sys.executable, "-c", PROGRAM, ",".join(map(str, numbers)), *sys.path]
        self._process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=2, pass_fds=numbers, cwd=function.home, start_new_session=True
        )
        for end in theirs:
            end.close()
        self.callers: list[Caller] = [partial(self._call, end) for end in self._ends]
        self.memory = 0
        """In bytes, once it has loaded the reward."""
        with suppress(OSError):
            self._ends[0].send((function.reference, function.source, key))

    def is_ready(self) -> bool:
        """A process that cannot load the reward is never ready."""
        with suppress(EOFError, OSError):
            if not self.memory and self._ends[0].poll():
                self.memory = self._ends[0].recv()
        return bool(self.memory)

    def close(self) -> None:
        """It also kills the processes that the reward has started."""
        with suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _call(self, end: "Connection[Any, Any]", call: RewardCall) -> CallResult:
        try:
            end.send(call)
            outcome: CallResult = end.recv()
        except (EOFError, OSError):
            raise VerlcError(
                f"{self._function} ended its process with status {self._process.wait()} on {call.label}",
                "make it give a score for any response; if memory ran out, lower `reward.concurrency`",
            ) from None
        return outcome


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def serve(numbers: str) -> None:
    die_with_parent()
    first, *others = (Connection(int(number)) for number in numbers.split(","))
    try:
        for end in (first, *others):
            os.set_inheritable(end.fileno(), False)
        reference, source, key = first.recv()
        function = load_function(reference, source)
        first.send(_resident_bytes())
        with user_code(function.file), restoring_state():
            for end in others:
                threading.Thread(target=_answer, args=(end, function, key, False), daemon=True).start()
            _answer(first, function, key, not others)
    finally:
        os._exit(0)


def _answer(end: "Connection[Any, Any]", function: UserFunction, key: str, alone: bool) -> None:
    try:
        loop = asyncio.new_event_loop() if alone else None
        while True:
            call, generators = end.recv(), generator_count()
            outcome = call_reward(function, deepcopy(call), alone=alone, loop=loop)
            if alone and generator_count() > generators:
                # The call imported a library, whose generator was not seeded yet.
                outcome = call_reward(function, call, alone=alone, loop=loop)
            try:
                score, details = read_score(function, outcome.result, call.label, key)
                result: object = {key: score, **details}
            except VerlcError as error:
                result = VerlcError(error.message, error.remedy)
            sys.stdout.flush()
            end.send(CallResult(result, outcome.needs_process))
    finally:
        os._exit(1)


def _resident_bytes() -> int:
    with suppress(OSError), open("/proc/self/statm") as pages:  # noqa: PTH123
        return int(pages.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 1
