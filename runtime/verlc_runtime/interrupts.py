"""Ctrl-C and a scheduler's SIGTERM both end a run by an exception, so that it can save and say so."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_received: list[signal.Signals] = []
_deferring: list[None] = []


class Interrupt(KeyboardInterrupt):
    def __init__(self, cause: signal.Signals) -> None:
        super().__init__(cause)
        self.cause = cause


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    previous = {number: signal.signal(number, _stop) for number in STOP_SIGNALS}
    try:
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
    _deferring.append(None)
    try:
        yield
    finally:
        _deferring.pop()
    if len(_received) > earlier:
        raise_if_interrupted()


@contextmanager
def keeping_handlers() -> Iterator[None]:
    """For libraries that install their own as they start."""
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _stop(number: int, frame: object) -> None:
    _received.append(signal.Signals(number))
    if not _deferring or len(_received) > 1:
        raise_if_interrupted()


def _leave_children_killable() -> None:
    """Rewards time out their worker processes with `terminate()`, which must end them at once and in silence."""
    for number in STOP_SIGNALS:
        if signal.getsignal(number) is _stop:
            signal.signal(number, signal.SIG_DFL)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_children_killable)
