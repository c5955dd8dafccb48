"""What the loop asks of a rollout engine. Only token ids cross this seam, so an engine never tokenises."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from torch import Tensor


@dataclass(frozen=True)
class Request:
    prompt: tuple[int, ...]
    samples: int
    seed: int
    """Sample i draws from a random stream of its own, seeded with `seed + i`."""


@dataclass(frozen=True)
class Completion:
    tokens: tuple[int, ...]
    """Never empty. It includes the stop token, if one was sampled."""
    logprobs: tuple[float, ...]
    """At the sampling temperature, before top-k and top-p."""
    finish_reason: Literal["stop", "length"]
    policy_version: int


class RolloutEngine(Protocol):
    def sync_weights(self, weights: Iterable[tuple[str, Tensor]], version: int) -> None:
        """Sample from these trained weights from now on. `version` counts the updates that made them."""

    def generate(self, requests: Sequence[Request]) -> list[list[Completion]]:
        """The samples of each request, in order."""
