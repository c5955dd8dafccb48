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
    """A number is written as a person would write it: `2` and `0.00001`, not `2.0` and `1e-05`."""
    truth = ground_truth[0] if isinstance(ground_truth, list) and len(ground_truth) == 1 else ground_truth
    is_float = isinstance(truth, float)
    if truth is None or truth in ([], {}) or (is_float and math.isnan(truth)) or not str(truth).strip():
        raise VerlcError(
            "the row has no answer, which a built-in reward needs",
            "fill it in, remove the row, name its column in `data.answer_key`, or use a reward of your own; "
            "if only the held-out rows lack answers, set `validation: null`",
        )
    if isinstance(truth, dict) or (isinstance(truth, list) and any(isinstance(one, str | dict) for one in truth)):
        raise VerlcError(
            "the row's answer has several parts, and a built-in reward compares only one",
            "write the answer as one text, or use a reward of your own",
        )
    return f"{Decimal(str(truth)):f}".removesuffix(".0") if is_float else str(truth)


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
