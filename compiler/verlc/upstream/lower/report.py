"""What became of one upstream key, in an import or in a translation."""

from typing import Any, Literal, NamedTuple, get_args

from verlc.core.source import Position
from verlc.upstream.key_table import FieldClass

Status = Literal["ready", "needs-input", "unsupported", "invalid"]

PLACEMENT_CLASSES = ("lowered", "distributed-only")
NO_EFFECT_CLASSES = ("informational", "ignored-upstream")
BUILT_IN_SCORERS = (
    "verl picks a built-in scorer by each row's `data_source`, and so does the runtime: the gsm8k, MATH, math_dapo, "
    "aime, numina and geometry3k sources score alike; code and search sources stop the run"
)
"""The reason for a job without a reward function. `diff` and `translate` know this approximation by its text."""


class Verdict(NamedTuple):
    kind: FieldClass
    reason: str
    target: str | None = None
    """The recipe's key. In a translation, it is the target's key or the file that carries the value."""
    feature: str | None = None
    """For `unsupported`, what the job needs, in a few words that are the same for every job that needs it."""

    @property
    def weight(self) -> int:
        return get_args(FieldClass).index(self.kind)


class ClassifiedKey(NamedTuple):
    key: str
    value: Any
    verdict: Verdict
    position: Position | None = None
    is_default: bool = False

    @property
    def kind(self) -> FieldClass:
        return self.verdict.kind

    @property
    def reason(self) -> str:
        return self.verdict.reason

    @property
    def target(self) -> str | None:
        return self.verdict.target

    @property
    def needs_a_variable(self) -> bool:
        """Whether it needs an input that no value in the recipe can supply."""
        return self.kind == "needs-input" and not self.target
