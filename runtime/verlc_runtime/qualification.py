"""The record that `verlc doctor --qualify` writes. It imports without torch."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class PathCheck:
    """One fast path of the GPU, compared with plain float32."""

    path: str
    problem: str | None
    """Null if the path passed."""
    logprob_gap: float | None
    """The mean absolute difference in log-probability."""
    gradient_error: float | None
    """The norm of the gradient's error, divided by the norm of the gradient."""
    sampling_seconds: float | None
    learning_seconds: float | None

    @classmethod
    def without_numbers(cls, path: str, problem: str | None) -> "PathCheck":
        return cls(path, problem, None, None, None, None)


@dataclass(frozen=True)
class Qualification:
    qualification_format: Literal[1]
    passed: bool
    device: str
    environment: dict[str, str | None]
    """The platform and the versions of the packages."""
    model: dict[str, Any]
    """The shape of the random model."""
    workload: dict[str, int]
    checks: list[PathCheck]
    seconds: float
    memory: dict[str, float]
    """The peaks, in GiB."""
