"""What the loop asks of a rollout engine. Prompts and responses are token ids, never text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from verlc_runtime.models.packing import Context, Tokens

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True)
class Pictures:
    """A prompt for an engine that has an image processor of its own."""

    tokens: Tokens
    """With one placeholder for each image."""
    images: list[Any]


@dataclass(frozen=True)
class Request:
    context: Context
    samples: int
    seed: int
    """Sample i draws from a random stream of its own, seeded with `seed + i`."""
    pictures: Pictures | None = None

    def cost(self, decoding: "Decoding") -> int:
        """In tokens, at most."""
        return len(self.context.tokens) + self.samples * decoding.max_tokens


@dataclass(frozen=True)
class Decoding:
    max_tokens: int
    temperature: float = 1.0
    """0 is greedy."""
    top_p: float = 1.0
    top_k: int | None = None
    stop_tokens: frozenset[int] = field(default_factory=frozenset)
    banned_tokens: frozenset[int] = field(default_factory=frozenset)

    def finish_reason(self, tokens: Tokens) -> FinishReason:
        return "stop" if tokens[-1] in self.stop_tokens else "length"


@dataclass(frozen=True)
class Completion:
    """One turn of the policy. Checkpoints store these fields, for samples that were drawn ahead."""

    tokens: Tokens
    """Never empty. It includes the stop token, if one was sampled."""
    logprobs: tuple[float, ...]
    """Under the distribution that was drawn from: at the sampling temperature, after top-k and top-p."""
    finish_reason: FinishReason
    policy_version: int


class RolloutEngine(Protocol):
    def wake(self, version: int) -> None:
        """Get ready to sample from the learner's weights. `version` counts the updates that made them."""

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> list[list[Completion]]:
        """The samples of each request, in order."""

    def sleep(self) -> None:
        """Give back the memory that the learner needs."""
