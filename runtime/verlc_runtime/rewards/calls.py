"""One call of a reward function, in whichever process and thread, and the check of what it returns."""

import math
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from verlc.core.errors import VerlcError
from verlc_runtime.rewards.loading import RewardFunction
from verlc_runtime.rewards.process_state import fingerprint, seed_generators

Reading = tuple[float, dict[str, float | str]]


@dataclass(frozen=True)
class Call:
    subject: str
    positional: tuple[Any, ...]
    keywords: dict[str, Any]
    seed: int


@dataclass(frozen=True)
class Outcome:
    result: Any
    """What the function returned, or the error to raise for it."""
    needs_process: bool
    """It used what threads share. If it ran beside others, its result is void."""


def attempt(function: RewardFunction, call: Call, *, alone: bool) -> Outcome:
    if alone:
        seed_generators(call.seed)
    before = fingerprint()
    try:
        result = function.call(*call.positional, **call.keywords)
    except (Exception, SystemExit) as error:
        result = function.blame(error, call.subject)
        result.__cause__ = error
        # As sqlite3 and asyncio say of what belongs to the main thread.
        if not alone and "thread" in str(error).lower():
            return Outcome(result, needs_process=True)
    return Outcome(result, fingerprint() != before)


def read(function: RewardFunction, result: Any, subject: str, key: str) -> Reading:
    """The score under `key`, and the other finite numbers and strings."""
    if isinstance(result, VerlcError):
        raise result
    may_be_bare = key == "score"
    fields = result if isinstance(result, Mapping) else {key: result} if may_be_bare else {}
    value = _finite_number(fields.get(key))
    if value is None:
        raise VerlcError(
            f"{function} returned {reprlib.repr(result)} for {subject}",
            f"return {'a finite number, or ' if may_be_bare else ''}a dict with a finite number under `{key}`",
        )
    details = {str(name): str(item) if isinstance(item, str) else _finite_number(item) for name, item in fields.items()}
    return value, {name: item for name, item in details.items() if name != key and item is not None}


def _finite_number(value: Any) -> float | None:
    """Python's, NumPy's and torch's scalars count. Text does not, even if it spells a number."""
    if isinstance(value, str | bytes):
        return None
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return None
    return number if math.isfinite(number) else None
