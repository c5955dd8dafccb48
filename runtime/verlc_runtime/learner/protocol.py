"""What the loop asks of a learner, whether it is this process or a group of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from torch import Tensor

from verlc_runtime.algorithms.losses import Totals
from verlc_runtime.models.packing import Exchange
from verlc_runtime.rollout.engine import Completion, Decoding, Request

Role = Literal["actor", "reference", "critic"]
Columns = dict[str, Tensor]
"""Named figures with one value for each response token."""


@dataclass(frozen=True)
class Experience:
    exchange: Exchange
    columns: Columns


@dataclass(frozen=True)
class Update:
    metrics: dict[str, float]
    """Each is a sum over the experiences."""
    grad_norm: float
    """Before clipping. If it is not finite, the weights and the optimiser are untouched."""
    outputs: list[Tensor]
    """The log-probabilities or values of each experience, before the update."""


@dataclass(frozen=True)
class Facts:
    parameters: int
    trained_parameters: int
    sequence_parallel: int
    trained_critic: int = 0
    """The critic's trained parameters."""


class Learner(Protocol):
    def facts(self) -> Facts: ...

    def warnings(self) -> list[str]:
        """Those since the last call: fast paths that it could not take, and what it did when memory ran out."""

    def measure(self, role: Role, exchanges: Sequence[Exchange]) -> list[Columns]:
        """The critic's `values`, or a policy's `logprobs` and `squared_probabilities`."""

    def update(self, role: Role, experiences: Sequence[Experience], totals: Totals, lr: float) -> Update:
        """One optimiser step on the gradient of all of `experiences`."""

    def generate(self, requests: Sequence[Request], decoding: Decoding, version: int) -> list[list[Completion]]: ...

    def make_room(self) -> None:
        """For an engine that is about to wake on the same device."""

    def memory(self) -> dict[str, float]:
        """The peaks so far, after giving back what the device caches."""

    def save_state(self, folder: Path) -> None: ...

    def load_state(self, folder: Path) -> None: ...

    def save_weights(self, folder: Path) -> None:
        """As Hugging Face or PEFT folders: the actor's, with the critic's inside."""
