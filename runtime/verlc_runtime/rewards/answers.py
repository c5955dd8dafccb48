"""What the built-in rewards share: reading a row's answer, finding a box, and giving up on endless algebra."""

import math
import signal
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from verlc.core.errors import VerlcError

# What verl allows for one comparison of Numina's.
ALGEBRA_SECONDS = 10.0


def answer_text(ground_truth: Any) -> str:
    """A number is spelled as a person would write it: `2` and `0.00001`, not `2.0` and `1e-05`."""
    is_float = isinstance(ground_truth, float)
    if ground_truth is None or (is_float and math.isnan(ground_truth)) or not str(ground_truth).strip():
        raise VerlcError(
            "the row has no answer, which this built-in reward needs",
            "give every row an answer, or set `reward.function` to FILE.py:NAME of a reward that needs none",
        )
    return f"{Decimal(str(ground_truth)):f}".removesuffix(".0") if is_float else str(ground_truth)


def closing_brace(text: str, start: int) -> int | None:
    """Where the first group that opens at or after `start` ends."""
    depth = 0
    for place in range(start, len(text)):
        depth += {"{": 1, "}": -1}.get(text[place], 0)
        if text[place] == "}" and not depth:
            return place
    return None


def last_boxed(text: str) -> str | None:
    start = text.rfind("\\boxed{")
    end = closing_brace(text, start) if start >= 0 else None
    return None if end is None else text[start + len("\\boxed{") : end]


def holds_in_time(check: Callable[[], object]) -> bool:
    """A response such as `9**9**9**9` is wrong, and must not stop the run."""

    def give_up(*signal_and_frame: object) -> None:
        raise TimeoutError

    previous = signal.signal(signal.SIGALRM, give_up)
    try:
        # It repeats, as sympy catches some exceptions and carries on.
        signal.setitimer(signal.ITIMER_REAL, ALGEBRA_SECONDS, 0.5)
        return bool(check())
    except Exception:
        return False
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
