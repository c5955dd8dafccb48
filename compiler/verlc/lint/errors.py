"""How a check ends early: a value that it cannot judge, or one on which upstream would fail."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from verlc.core.diagnostics import Fix, Rule
from verlc.frontend.omegaconf.structured import WRONG_TYPE

MISSING_VALUE = Rule(
    "missing-value",
    "error",
    """A value that upstream needs is deleted, null or still `???`.

    In verl 0.6.1 and later, the rollout engine has no default (`verl/trainer/config/rollout/rollout.yaml`). Without
    dynamic batching, the micro-batch sizes have none either.""",
)
UNSET_INPUT = Rule(
    "unset-input",
    "error",
    """The job names no model, dataset or reward function, and needs one.

    EasyR1 has no default model, datasets or reward function, and does not notice that one is absent until Ray has
    started (`verl/trainer/main.py`, `verl/workers/reward/function.py`). Its example config sets them, so they go
    missing when `config=` is dropped.

    verl accepts an empty path, as in `actor_rollout_ref.model.path=`, and fails when it loads the model or the data.
    The cause is usually an empty shell variable.""",
)
OUT_OF_RANGE = Rule(
    "out-of-range",
    "error",
    """A number lies outside the range that upstream accepts.

    The value is a number, but upstream refuses it or fails on it: a size of zero that it divides by, for example, or
    a share above one. The message gives the range.""",
)


class UndecidableError(Exception):
    """The check reads a value that is unknown or already reported, so it passes."""


class BadValueError(Exception):
    """A fault of one key. `complaint` completes a sentence that starts with the key."""

    def __init__(self, rule: Rule, key: str, complaint: str, help: str, fix: Fix | None = None) -> None:
        super().__init__(key)
        self.rule = rule
        self.key = key
        self.complaint = complaint
        self.help = help
        self.fix = fix


class AbsentError(BadValueError):
    """A key is not in the config. A fork, or another entry point, may never have had it."""


def unset(key: str, *, is_absent: bool = False) -> BadValueError:
    kind = AbsentError if is_absent else BadValueError
    return kind(MISSING_VALUE, key, "is mandatory but has no value", "give it a value")


def absent(key: str) -> BadValueError:
    return AbsentError(MISSING_VALUE, key, "is not in the config, but upstream reads it", "keep the key")


def mistyped(key: str, value: Any, wanted: str) -> BadValueError:
    """`wanted` is a noun with its article, such as "a number"."""
    if value is None:
        return BadValueError(MISSING_VALUE, key, f"is null, but upstream needs {wanted}", f"give it {wanted}")
    complaint = f"must be {wanted}, but is {_described(value)}"
    if "number" in wanted and (number := _number_meant(value)):
        help = f"write `{number}`" + (" without quotes" if isinstance(value, str) else "")
        return BadValueError(WRONG_TYPE, key, complaint, help, Fix("set", key, number, safe=True))
    return BadValueError(WRONG_TYPE, key, complaint, _retyping(value, wanted))


def shown(value: Any) -> str:
    """A value as it is written in an override, on one short line."""
    plain = isinstance(value, str) and value.isprintable() and value
    text = plain or json.dumps(value, default=str, skipkeys=True)
    return text if len(text) <= 60 else f"{text[:57]}..."


def either(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} or {last}" if others else last


def _described(value: Any) -> str:
    if isinstance(value, Mapping):
        return "a plain map"
    if value == "":
        return "empty"
    noun = {str: "the text ", list: "the list ", float: "the decimal "}.get(type(value), "")
    return f"{noun}`{shown(value)}`"


def _number_meant(value: Any) -> str | None:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, str) and re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?", value.strip()):
        return value.strip()
    return None


def _retyping(value: Any, wanted: str) -> str:
    if "section" in wanted:
        return "set the keys inside it one by one, and keep its `_target_`"
    if value == "None":
        return f"`None` is only text to Hydra, whose null is `null`; give it {wanted}"
    if wanted.startswith("a list") and not isinstance(value, list | Mapping):
        return f"write `[{shown(value)}]`"
    return f"give it {wanted}"
