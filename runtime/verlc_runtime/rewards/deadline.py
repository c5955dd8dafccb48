"""Stopping a reward that hangs. It runs on the main thread, where it may use SIGALRM for itself."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

LOOK_EVERY_SECONDS = 0.2


class Overdue(KeyboardInterrupt):
    """No `except Exception` and no event loop swallows this kind."""

    def __init__(self, subject: object) -> None:
        super().__init__()
        self.subject = subject


class Deadline:
    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._call: tuple[object, float] | None = None

    def begin(self, subject: object) -> None:
        self._call = (subject, time.monotonic() + self._seconds) if self._seconds else None

    def end(self) -> None:
        """A call that was late, but caught the exception and returned, is still late."""
        self._raise_if_late()
        self._call = None

    def _is_late(self) -> bool:
        call = self._call
        return call is not None and time.monotonic() > call[1]

    def _raise_if_late(self, *signal_and_frame: object) -> None:
        if self._call and self._is_late():
            raise Overdue(self._call[0])

    @contextmanager
    def watching(self) -> Iterator[None]:
        if not self._seconds or not hasattr(signal, "pthread_kill"):
            yield
            return
        done, main = threading.Event(), threading.get_ident()

        def watch() -> None:
            while not done.wait(LOOK_EVERY_SECONDS):
                if self._is_late():
                    signal.pthread_kill(main, signal.SIGUSR2)

        # A regular expression that backtracks holds the interpreter's lock, and so starves the watcher.
        # The timer of processor time needs no lock.
        previous = {number: signal.signal(number, self._raise_if_late) for number in (signal.SIGUSR2, signal.SIGVTALRM)}
        signal.setitimer(signal.ITIMER_VIRTUAL, 1, 1)
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            self._call = None
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            done.set()
            watcher.join()
            for number, handler in previous.items():
                signal.signal(number, handler)
