"""vLLM as the rollout engine: some replicas, kept in step with the learner."""

from collections.abc import Sequence
from dataclasses import replace

from verlc_runtime.learner.protocol import Learner
from verlc_runtime.models.packing import Context
from verlc_runtime.pool import Pool, balance, in_order
from verlc_runtime.rollout.engine import Completion, Decoding, Request


class VllmEngine:
    def __init__(self, learner: Learner, ranks: Pool, replicas: Pool) -> None:
        self._learner, self._ranks, self._replicas = learner, ranks, replicas
        self._buckets = ranks.each("sender.count")[0]
        self._version: int | None = None

    def wake(self, version: int) -> None:
        self._learner.make_room()
        self._replicas.each("wake")
        if version != self._version:
            for index in range(self._buckets):
                self._replicas.each(
                    "load", self._ranks.each("sender.bucket", index)[0], index == 0, index == self._buckets - 1, version
                )
            self._version = version

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> list[list[Completion]]:
        # vLLM makes its own pixels of the pictures.
        light = [replace(request, context=Context(request.context.tokens)) for request in requests]
        shares = balance([one.cost(decoding) for one in light], len(self._replicas))
        return in_order(
            shares, self._replicas.apart("generate", [([light[i] for i in share], decoding) for share in shares])
        )

    def sleep(self) -> None:
        self._replicas.each("sleep")
