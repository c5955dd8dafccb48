"""The steps that suggest overrides. Each gives an override only if the job has the key and would change."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from verlc.core.unknown import is_unknown
from verlc.frontend.overrides import format_value
from verlc.lint.expression import expressions
from verlc.lint.fault_table import fault_table
from verlc.lint.rules.ignored.known_keys import OVERWRITTEN_KEY, entries_for
from verlc.tools.diagnose.scan import Occurrence
from verlc.upstream.profiles import Profile

TENSOR_PARALLEL = "rollout.tensor_model_parallel_size|rollout.tensor_parallel_size"
MICRO_BATCH = "actor.ppo_micro_batch_size_per_gpu|actor.micro_batch_size_per_device_for_update"


@dataclass(frozen=True)
class SuggestedOverride:
    key: str
    value: Any
    current: Any
    word: str
    """The override as it goes on the command line."""
    reason: str


def largest_divisor(number: int, limit: int) -> int | None:
    return next((size for size in range(min(number, limit, 1 << 20), 0, -1) if number % size == 0), None)


@dataclass(frozen=True)
class Advisor:
    """A key may start with a short name of `faults/`, and `a|b` is whichever of the two keys the job has."""

    profile: Profile
    values: Mapping[str, Any]
    occurrence: Occurrence
    rows: Sequence[int]
    overrides: list[SuggestedOverride]
    """Those suggested so far."""

    def key(self, names: str) -> str | None:
        keys = (key for key in map(expressions(self.profile).path, names.split("|")) if key in self.values)
        return next((key for key in keys if not _is_overwritten(key, self.profile)), None)

    def get(self, names: str) -> Any:
        value = self.values.get(self.key(names) or "")
        return None if is_unknown(value) else value

    def count(self, names: str) -> int:
        """A positive whole number, or 0 if the setting is anything else."""
        value = self.get(names)
        return value if type(value) is int and value > 0 else 0

    def numbers(self, pattern: str) -> list[float]:
        """The numbers that `pattern` finds in the error's line, where `#` stands for a number."""
        found = re.search(pattern.replace("#", r"(\d{1,12}(?:\.\d+)?)"), self.occurrence.text)
        return [float(number) for number in found.groups()] if found else []

    def has_frame(self, pattern: str) -> bool:
        return any(re.search(pattern, line) for line in self.occurrence.traceback.text().splitlines())

    @property
    def gpus(self) -> int:
        return self.count("trainer.nnodes") * self.count("trainer.n_gpus_per_node")

    @property
    def sequence(self) -> int:
        prompt, response = self.count("data.max_prompt_length"), self.count("data.max_response_length")
        return prompt and response and prompt + response

    @property
    def has_engine_workers(self) -> bool:
        """verl's newer workers ignore several keys that the older ones read."""
        has_older = "verl.workers.fsdp_workers" in self.profile.facts("modules")
        return not has_older or self.get("trainer.use_legacy_worker_impl") == "disable"

    def set(self, names: str, value: Any, reason: str) -> None:
        if (key := self.key(names)) and (current := self.values[key]) != value and not is_unknown(current):
            self.overrides.append(SuggestedOverride(key, value, current, f"{key}={format_value(value)}", reason))

    def raise_to(self, names: str, value: int, reason: str) -> None:
        if 0 < self.count(names) < value:
            self.set(names, value, reason)

    def double(self, names: str, reason: str) -> None:
        self.raise_to(names, 2 * self.count(names), reason)

    def halve(self, names: str, reason: str) -> None:
        """To a divisor of the size, so that whatever it divided before, it still does."""
        if smaller := largest_divisor(self.count(names), self.count(names) // 2):
            self.set(names, smaller, reason)

    def min_budget(self, role: str) -> int:
        """The tokens of the longest sequence that fall on one GPU."""
        role = "actor" if role == "rollout" else role
        ways = self.count(f"{role}.ulysses_sequence_parallel_size|{role}.megatron.context_parallel_size") or 1
        return -(-self.sequence // ways)

    def halve_budget(self, names: str, role: str) -> None:
        budget, least = self.count(names), self.min_budget(role)
        if 0 < least < budget:
            reason = "half the token budget" if budget // 2 >= least else "the least that holds the longest sequence"
            self.set(names, max(budget // 2, least), reason)

    def shift_share(self, step: float, reason: str) -> None:
        share = self.get("rollout.gpu_memory_utilization")
        if isinstance(share, float) and 0.2 <= (shifted := round(share + step, 2)) <= 0.9:
            self.set("rollout.gpu_memory_utilization", shifted, reason)


def _is_overwritten(key: str, profile: Profile) -> bool:
    always = (ignored for ignored in entries_for(key, profile) if "when" not in ignored.entry)
    return key in fault_table(profile).get("never_suggest", ()) or any(each.rule is OVERWRITTEN_KEY for each in always)
