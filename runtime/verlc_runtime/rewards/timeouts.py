"""Stopping a reward at its timeout or on a signal, even if the reward resists.

An exception comes first. Code that catches it is unwound line by line. If the main thread is in compiled code, another
thread saves the run and exits; if that code holds the interpreter's lock, the watchdog kills the process.
"""

import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

from verlc_runtime.interrupts import STOP_SIGNALS, abandon, raise_if_interrupted
from verlc_runtime.rewards import watchdog

CHECK_EVERY_SECONDS = 0.1
CLEAN_UP_SECONDS = 0.5
GRACE_SECONDS = 4.0


class Timeout(KeyboardInterrupt):
    """No `except Exception` and no event loop swallows this kind."""

    def __init__(self, label: object) -> None:
        super().__init__()
        self.label = label


class CallTimeout:
    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds or math.inf
        self._calls: dict[int, tuple[object, float]] = {}
        """What each thread is working on, and when that is due."""
        self._raised_at: float | None = None
        self._heartbeat = watchdog.ALIVE
        self._watchdog = _Watchdog(self._seconds)

    def close(self) -> None:
        self._watchdog.close()

    def begin(self, label: object) -> None:
        """`label` names the call in a message."""
        seconds = self._seconds if self._heartbeat == watchdog.ALIVE else math.inf
        self._calls[threading.get_ident()] = (label, time.monotonic() + seconds)

    def end(self) -> None:
        """A call that was late, but caught the exception and returned, is still late."""
        label, due = self._calls.pop(threading.get_ident(), (None, math.inf))
        if time.monotonic() > due:
            raise Timeout(label)

    @contextmanager
    def watching(self, explain: Callable[[object], str], *, timed: bool = True) -> Iterator[None]:
        """On the main thread. `explain` gives the message for a call's label when it times out."""
        self._heartbeat = watchdog.ALIVE if timed else watchdog.NO_TIMEOUT
        done, trace = threading.Event(), sys.gettrace()
        watcher = threading.Thread(target=self._watch, args=(done, explain), daemon=True)
        handler = signal.signal(signal.SIGVTALRM, self._interrupt)
        wakeup = signal.set_wakeup_fd(self._watchdog.input, warn_on_full_buffer=False)
        # A regular expression that backtracks holds the interpreter's lock, and so starves the watcher.
        # The timer of processor time needs no lock. SIGALRM is left to the reward.
        signal.setitimer(signal.ITIMER_VIRTUAL, CHECK_EVERY_SECONDS, CHECK_EVERY_SECONDS)
        try:
            self._watchdog.tell(self._heartbeat)
            watcher.start()
            yield
        finally:
            self._calls, self._raised_at = {}, None
            done.set()
            sys.settrace(trace)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            if watcher.ident:
                watcher.join()
            self._watchdog.tell(watchdog.IDLE)
            signal.set_wakeup_fd(wakeup)
            signal.signal(signal.SIGVTALRM, handler)

    def _late(self) -> list[object]:
        return [label for label, due in self._calls.copy().values() if time.monotonic() > due]

    def _watch(self, done: threading.Event, explain: Callable[[object], str]) -> None:
        cause, checks = None, 0
        while not done.wait(CHECK_EVERY_SECONDS):
            self._watchdog.tell(self._heartbeat)
            cause, late = cause or self._watchdog.signal_seen(), self._late()
            checks = checks + 1 if cause or late else 0
            if checks > GRACE_SECONDS / CHECK_EVERY_SECONDS:
                self._calls = {}
                self._heartbeat = watchdog.IDLE
                self._watchdog.tell(self._heartbeat)
                if cause:
                    abandon(f"interrupted by {cause.name}", 128 + cause)
                abandon(explain(late[0]), 1)
            if checks:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGVTALRM)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        # A reward that the timer can still reach is not stuck.
        self._watchdog.tell(self._heartbeat)
        if not self._calls:
            return
        try:
            raise_if_interrupted()
            for label in self._late():
                raise Timeout(label)
        except KeyboardInterrupt as stop:
            if self._raised_at is None:
                self._raised_at = time.monotonic()
                raise
            if time.monotonic() > self._raised_at + CLEAN_UP_SECONDS:
                _unwind(frame, stop)
                raise


def _unwind(frame: FrameType | None, stop: BaseException) -> None:
    """Make every next line of the reward raise, so that each `except` fails in its turn."""
    while frame:
        module = str(frame.f_globals.get("__name__"))
        # This module's own frames are on top when a signal interrupts the handler of the one before.
        if module.startswith(f"{__package__}.") and module != __name__:
            return
        if module.partition(".")[0] not in {*sys.stdlib_module_names, "verlc_runtime"}:
            _RaiseOnNextLine(frame, stop).arm()
        frame = frame.f_back


class _RaiseOnNextLine:
    def __init__(self, frame: FrameType, stop: BaseException) -> None:
        self._frame, self._stop, self._has_raised = frame, stop, False

    def arm(self) -> None:
        self._frame.f_trace = self
        sys.settrace(lambda *event: None)

    def __call__(self, frame: FrameType, event: str, argument: object) -> Any:
        if event == "line":
            self._has_raised = True
            stop = self._stop
            del self  # The traceback must not keep it alive.
            raise stop.with_traceback(None)

    def __del__(self) -> None:
        """Python turns tracing off and drops a trace function that raises, but one `try` may be inside another."""
        if self._has_raised:
            _RaiseOnNextLine(self._frame, self._stop).arm()


class _Watchdog:
    def __init__(self, timeout: float) -> None:
        settings = map(str, [os.getpid(), timeout, GRACE_SECONDS, *map(int, STOP_SIGNALS)])
        command = [sys.executable, "-I", "-S", watchdog.__file__, *settings]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        self.input, self._output = (pipe.fileno() for pipe in (self._process.stdin, self._process.stdout) if pipe)
        os.set_blocking(self.input, False)
        os.set_blocking(self._output, False)

    def tell(self, code: int) -> None:
        with suppress(OSError):
            os.write(self.input, bytes([code]))

    def signal_seen(self) -> signal.Signals | None:
        """Python's own handlers wait for the main thread."""
        with suppress(OSError):
            for code in os.read(self._output, 64):
                return signal.Signals(code)
        return None

    def close(self) -> None:
        with self._process:
            self._process.kill()
