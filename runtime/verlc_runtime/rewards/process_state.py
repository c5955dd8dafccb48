"""What calls in one process share, and so cannot use side by side: the global random generators and signal handlers."""

import random
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_handlers_set = [0]


def _libraries() -> tuple[Any, Any]:
    """NumPy's generator and torch's, where they are loaded."""
    numpy, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
    return numpy if hasattr(numpy, "get_state") else None, getattr(torch, "default_generator", None)


def generator_count() -> int:
    return 1 + sum(one is not None for one in _libraries())


def seed_generators(seed: int) -> None:
    numpy, torch = _libraries()
    random.seed(seed)
    if numpy:
        numpy.seed(seed % 2**32)
    if torch:
        torch.manual_seed(seed)


def shared_state() -> object:
    """A value that changes when anything draws a random number or sets a signal handler."""
    numpy, torch = _libraries()
    _, keys, *place = numpy.get_state() if numpy else (None, b"")
    return _handlers_set[0], random.getstate(), bytes(keys), place, torch and torch.get_state().numpy().tobytes()


@contextmanager
def restoring_state() -> Iterator[None]:
    """The generators end as they began, wherever the calls ran. Meanwhile, attempts to set a handler are counted."""
    (numpy, torch), signals = _libraries(), vars(sys.modules["_signal"])
    states = random.getstate(), numpy and numpy.get_state(), torch and torch.get_state()
    set_handler = signals["signal"]

    # Off the main thread it raises, which a reward's own `except` would turn into a wrong score.
    def counting(number: int, handler: object) -> Any:
        _handlers_set[0] += number != signal.SIGINT  # `asyncio.run` sets that one only where it can.
        return set_handler(number, handler)

    signals["signal"] = counting
    try:
        yield
    finally:
        signals["signal"] = set_handler
        random.setstate(states[0])
        if numpy:
            numpy.set_state(states[1])
        if torch:
            torch.set_state(states[2])
