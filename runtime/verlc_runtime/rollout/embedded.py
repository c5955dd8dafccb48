"""The default engine: the learner's own model samples, so there are no weights to move."""

from collections.abc import Sequence
from typing import Protocol

import torch

from verlc.recipe.model import Placement
from verlc_runtime.models.policy import Policy
from verlc_runtime.rollout.decoder import Decoder
from verlc_runtime.rollout.engine import Completion, Decoding, Request
from verlc_runtime.rollout.sampling import start_drafts
from verlc_runtime.rollout.stock import write_with_stock_model


class Generator(Protocol):
    def generate(self, requests: Sequence[Request], decoding: Decoding, version: int) -> list[list[Completion]]: ...


class EmbeddedEngine:
    def __init__(self, learner: Generator) -> None:
        self._learner = learner
        self._version = 0

    def wake(self, version: int) -> None:
        self._version = version

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> list[list[Completion]]:
        return self._learner.generate(requests, decoding, self._version)

    def sleep(self) -> None:
        """Its cache lasts only for one call."""


@torch.no_grad()
def sample(
    policy: Policy, requests: Sequence[Request], decoding: Decoding, placement: Placement, version: int
) -> list[list[Completion]]:
    groups, rows = start_drafts(requests), placement.rows

    def work() -> None:
        if policy.shares_prompts and requests:
            decoder = Decoder(policy, requests, decoding, rows, placement.tokens)
            decoder.write([draft for group in groups for draft in group])
            return
        for request, group in zip(requests, groups, strict=True):
            for start in range(0, len(group), rows):
                write_with_stock_model(policy, request.context, group[start : start + rows], decoding)

    # Decoding has shapes of its own, which are not worth compiling.
    with torch.compiler.set_stance("force_eager"):
        policy(work)
    return [[draft.complete(decoding, version) for draft in group] for group in groups]
