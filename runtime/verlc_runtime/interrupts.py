"""Ctrl-C, a hang-up and a scheduler's signals all end a run by an exception, so that it can save and say so."""

import errno
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from typing import Any, NoReturn, TextIO

STOP_REQUESTS = (signal.SIGINT, signal.SIGTERM)
# A closing terminal sends two hang-ups, and SIGTERM follows Slurm's warning, so none of these is a second signal.
WARNINGS = tuple(signal.Signals[name] for name in ("SIGHUP", "SIGUSR1", "SIGUSR2") if hasattr(signal, name))
STOP_SIGNALS = (*STOP_REQUESTS, *WARNINGS)
LAST_SAVE_SECONDS = 10.0

_received: list[signal.Signals] = []
_deferrals: list[None] = []
_saves: list[Callable[[], None]] = []
_countdown: list[threading.Timer] = []


class Interrupt(KeyboardInterrupt):
    def __init__(self, cause: signal.Signals) -> None:
        super().__init__(cause)
        self.cause = cause


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    # `nohup` asks for hang-ups to be ignored.
    handled = [
        number for number in STOP_SIGNALS if number in STOP_REQUESTS or signal.getsignal(number) != signal.SIG_IGN
    ]
    previous = {number: signal.signal(number, _stop) for number in handled}
    stderr: Any = _TolerantStream(sys.stderr)
    try:
        with redirect_stderr(stderr):
            yield
    except (Exception, KeyboardInterrupt):
        # An interrupted library may raise something else, as Ray does and as some do while they load.
        raise_if_interrupted()
        raise
    finally:
        _received.clear()
        for number, handler in previous.items():
            signal.signal(number, handler)


def raise_if_interrupted() -> None:
    """For after users' code, where a bare `except:` would turn the interrupt into a score."""
    if _received:
        raise Interrupt(_received[0])


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A first signal waits for the end of the block. A second one does not."""
    earlier = len(_received)
    _deferrals.append(None)
    try:
        yield
    finally:
        _deferrals.pop()
    if len(_received) > earlier:
        raise_if_interrupted()


@contextmanager
def saving_on_stop(save: Callable[[], None]) -> Iterator[None]:
    """`save` runs if the block fails or is abandoned. A second signal leaves it a few seconds more."""
    _saves.append(save)
    try:
        yield
    except (Exception, KeyboardInterrupt):
        _countdown.append(threading.Timer(LAST_SAVE_SECONDS, os.kill, [os.getpid(), signal.SIGTERM]))
        try:
            with uninterrupted():
                save()
        finally:
            _countdown.pop().cancel()
        raise
    finally:
        _saves.pop()


def abandon(message: str, status: int) -> NoReturn:
    """Save and exit from another thread, when the main one is stuck where no exception can reach it."""
    try:
        for save in _saves:
            save()
        print(f"error: {message}", file=sys.stderr, flush=True)
    finally:
        os._exit(status)


@contextmanager
def keeping_handlers() -> Iterator[None]:
    """Restore the signal handlers afterwards, for libraries that install their own as they start."""
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            if signal.getsignal(number) is not handler:
                signal.signal(number, handler)


@contextmanager
def shielding_children() -> Iterator[None]:
    """A hang-up goes to the whole process group. Processes started here never take it, so they can still save."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, WARNINGS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _stop(number: int, frame: object) -> None:
    _received.append(signal.Signals(number))
    is_second = number in STOP_REQUESTS and sum(one in STOP_REQUESTS for one in _received) > 1
    if is_second and _countdown and _countdown[0].ident is None:
        _countdown[0].start()
    elif is_second or not _deferrals:
        raise_if_interrupted()


class _TolerantStream:
    """A stream whose terminal or `tee` may be gone, which must not fail the update that is being finished."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._try(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._try(self._stream.flush)

    def _try(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OSError as error:
            if error.errno != errno.EIO and not _received:
                raise
            with suppress(OSError), open(os.devnull, "w") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())


def _leave_children_killable() -> None:
    """Rewards time out their worker processes with `terminate()`, which must end them at once and in silence."""
    for number in STOP_SIGNALS:
        if signal.getsignal(number) is _stop:
            signal.signal(number, signal.SIG_DFL)
            signal.set_wakeup_fd(-1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_children_killable)
