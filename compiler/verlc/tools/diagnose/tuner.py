"""The steps from which remedies are made. Each gives an override only if the job has the key and would change."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from verlc.core.unknown import is_unknown
from verlc.tools.diagnose.scan import Sighting
from verlc.tools.diagnose.settings import Settings
from verlc.tools.diagnose.signatures import overwritten_keys

TENSOR_PARALLEL = "rollout.tensor_model_parallel_size|rollout.tensor_parallel_size"
MICRO_BATCH = "actor.ppo_micro_batch_size_per_gpu|actor.micro_batch_size_per_device_for_update"
_SECTIONS = {
    "verl": {name: f"actor_rollout_ref.{name}" for name in ("actor", "rollout", "ref", "model")},
    "easyr1": {name: f"worker.{name}" for name in ("actor", "rollout", "ref", "critic")}
    | {"model": "worker.actor.model"},
}


class Override(NamedTuple):
    key: str
    value: Any
    current: Any
    reason: str
    prefix: str = ""

    @property
    def word(self) -> str:
        return f"{self.prefix}{self.key}={spelled(self.value)}"


Overrides = Iterator[Override]


def spelled(value: Any) -> str:
    """A value as both systems read it on the command line."""
    if isinstance(value, list):
        return f"[{','.join(map(spelled, value))}]"
    if isinstance(value, str):
        return value if re.fullmatch(r"[\w./-]+", value, re.ASCII) else f"'{value}'"
    return "null" if value is None else str(value).lower()


def largest_divisor(number: int, limit: int) -> int | None:
    return next((size for size in range(min(number, limit, 1 << 20), 0, -1) if number % size == 0), None)


@dataclass(frozen=True)
class Tuner:
    """Names may start with `actor`, `rollout`, `ref`, `model` or `critic` in either system, and `a|b` is whichever
    of the two the job has."""

    settings: Settings
    sighting: Sighting
    rows: Sequence[int] = ()

    def key(self, names: str) -> str | None:
        profile = self.settings.profile
        for name in names.split("|"):
            head, dot, rest = name.partition(".")
            key = _SECTIONS[profile.system].get(head, head) + dot + rest
            if key in self.settings.values and key not in overwritten_keys((profile.base or profile).id):
                return key
        return None

    def get(self, names: str) -> Any:
        value = self.settings.values.get(self.key(names) or "")
        return None if is_unknown(value) else value

    def count(self, names: str) -> int:
        """A positive whole number, or 0 if the setting is anything else."""
        value = self.get(names)
        return value if type(value) is int and value > 0 else 0

    def said(self, pattern: str) -> list[float]:
        """The numbers that `pattern` picks from the error's line."""
        found = re.search(pattern.replace("#", r"(\d{1,12}(?:\.\d+)?)"), self.sighting.text)
        return [float(number) for number in found.groups()] if found else []

    def passed_through(self, pattern: str) -> bool:
        return any(re.search(pattern, frame) for frame in self.sighting.frames)

    @property
    def gpus(self) -> int:
        return self.count("trainer.nnodes") * self.count("trainer.n_gpus_per_node")

    @property
    def sequence(self) -> int:
        prompt, response = self.count("data.max_prompt_length"), self.count("data.max_response_length")
        return prompt and response and prompt + response

    @property
    def has_engine_workers(self) -> bool:
        """verl's newer workers pass over several keys that the older ones read."""
        profile = self.settings.profile
        has_older = "verl.workers.fsdp_workers" in profile.facts("modules")
        return profile.system == "verl" and (not has_older or self.get("trainer.use_legacy_worker_impl") == "disable")

    def set(self, names: str, value: Any, reason: str) -> Overrides:
        if key := self.key(names):
            current = self.settings.values[key]
            if current != value and not is_unknown(current):
                yield Override(key, value, current, reason)

    def raise_to(self, names: str, value: int, reason: str) -> Overrides:
        if 0 < self.count(names) < value:
            yield from self.set(names, value, reason)

    def double(self, names: str, reason: str) -> Overrides:
        yield from self.raise_to(names, 2 * self.count(names), reason)

    def halve(self, names: str, reason: str) -> Overrides:
        """To a divisor of the size, so that whatever it divided before, it still does."""
        if smaller := largest_divisor(self.count(names), self.count(names) // 2):
            yield from self.set(names, smaller, reason)

    def least_budget(self, role: str) -> int:
        """The tokens of the longest sequence that fall on one GPU."""
        role = "actor" if role == "rollout" else role
        ways = self.count(f"{role}.ulysses_sequence_parallel_size|{role}.megatron.context_parallel_size") or 1
        return -(-self.sequence // ways)

    def halve_budget(self, names: str, role: str) -> Overrides:
        budget, least = self.count(names), self.least_budget(role)
        if 0 < least < budget:
            reason = "half the token budget" if budget // 2 >= least else "the least that holds the longest sequence"
            yield from self.set(names, max(budget // 2, least), reason)

    def shift_share(self, step: float, reason: str) -> Overrides:
        share = self.get("rollout.gpu_memory_utilization")
        if isinstance(share, float) and 0.2 <= (shifted := round(share + step, 2)) <= 0.9:
            yield from self.set("rollout.gpu_memory_utilization", shifted, reason)
