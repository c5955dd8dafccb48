"""A group of ranks behind the face of one learner."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from verlc_runtime.algorithms.losses import Totals
from verlc_runtime.learner.protocol import Columns, Experience, Facts, Role, Update
from verlc_runtime.models.packing import Context, Exchange
from verlc_runtime.workers.group import Pool, balance, in_order
from verlc_runtime.rollout.engine import Completion, Decoding, Request


class ShardedLearner:
    def __init__(self, ranks: Pool) -> None:
        self._ranks = ranks
        self._ways = self.facts().sequence_parallel

    def facts(self) -> Facts:
        facts: Facts = self._ranks.each("facts")[0]
        return facts

    def warnings(self) -> list[str]:
        warnings: list[str] = self._ranks.each("warnings")[0]
        return warnings

    def measure(self, role: Role, exchanges: Sequence[Exchange]) -> list[Columns]:
        shares = split_by_tokens(exchanges, len(self._ranks) // self._ways)
        return in_order(shares, self._apart("measure", [(role, [exchanges[i] for i in share]) for share in shares]))

    def update(self, role: Role, experiences: Sequence[Experience], totals: Totals, lr: float) -> Update:
        shares = split_by_tokens([experience.exchange for experience in experiences], len(self._ranks) // self._ways)
        updates = self._apart("update", [(role, [experiences[i] for i in share], totals, lr) for share in shares])
        metrics: dict[str, float] = defaultdict(float)
        for update in updates:
            for name, value in update.metrics.items():
                metrics[name] += value
        return Update(dict(metrics), updates[0].grad_norm, in_order(shares, [update.outputs for update in updates]))

    def _apart(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Ranks that split their sequences get the same ones, and give the same answer."""
        return self._ranks.apart(method, [own for own in arguments for _ in range(self._ways)])[:: self._ways]

    def generate(self, requests: Sequence[Request], decoding: Decoding, version: int) -> list[list[Completion]]:
        shares = balance([request.cost(decoding) for request in requests], len(self._ranks))
        arguments = [([requests[index] for index in share], decoding, version) for share in shares]
        return in_order(shares, self._ranks.apart("generate", arguments))

    def make_room(self) -> None:
        self._ranks.each("make_room")

    def memory(self) -> dict[str, float]:
        peaks = self._ranks.each("memory")
        return {name: max(peak[name] for peak in peaks) for name in peaks[0]}

    def save_state(self, folder: Path) -> None:
        self._ranks.each("save_state", folder.absolute())

    def load_state(self, folder: Path) -> None:
        self._ranks.each("load_state", folder.absolute())

    def save_weights(self, folder: Path) -> None:
        self._ranks.each("save_weights", folder.absolute())


def split_by_tokens(exchanges: Sequence[Exchange], ranks: int) -> list[list[int]]:
    """A group stays together, so that its prompt runs once, unless it is more than one rank's share."""
    groups: dict[Context, list[int]] = defaultdict(list)
    tokens: Counter[Context] = Counter()
    for index, (context, response) in enumerate(exchanges):
        groups[context].append(index)
        tokens[context] += len(response)
    fair = (tokens.total() + sum(len(context.tokens) for context in groups)) / ranks
    pieces = []
    for context, members in groups.items():
        count = min(len(members), math.ceil(tokens[context] / fair))
        pieces += [members[start::count] for start in range(count)]
    costs = [len(exchanges[piece[0]][0].tokens) + sum(len(exchanges[i][1]) for i in piece) for piece in pieces]
    return [sorted(index for place in share for index in pieces[place]) for share in balance(costs, ranks)]
