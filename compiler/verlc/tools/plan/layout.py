"""Where and in what micro-batches an upstream job works, read by the keys in its profile's `placement.toml`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict, cast

from verlc.core.trees import value_at
from verlc.recipe.batches import MicroBatches, ceil_div
from verlc.recipe.problems import is_open
from verlc.tools.plan.models import PHASES
from verlc.upstream.config import Config
from verlc.upstream.placement import placement_keys
from verlc.upstream.profiles.inherit import extend

_FSDP = (None, "fsdp", "fsdp2")
_SettingSource = str | list[str] | bool | int
"""A key, a list of which the job's first key counts, or a constant."""

# The rows of the key table that each group takes, and the group's name for a row where that differs.
_IN_KEY_TABLE = {
    "cluster": ("nodes", "gpus_per_node"),
    "engine": ("tensor_parallel", "memory_share"),
    "workers.actor": ("weights_dtype", "padding_free", "offload_parameters", "offload_optimizer"),
    "passes.old": ("scoring_sequences", "scoring_tokens", "sequence_parallel"),
    "passes.actor": ("update_sequences", "update_tokens", "sequence_parallel", "packs"),
}
_NAMES = {
    "scoring_sequences": "size",
    "update_sequences": "size",
    "scoring_tokens": "budget",
    "update_tokens": "budget",
}


class _LearnedWhen(TypedDict, total=False):
    when: dict[str, list[str | bool]]
    """Recipe keys, with values. One match here or in `keys` is enough."""
    keys: dict[str, list[str]]
    """The same with upstream's keys."""
    unless: str
    """A recipe key that must be null."""


class LearnedMicroBatches(_LearnedWhen):
    """A case in which the size of a role's micro-batches changes what is learned."""

    id: str
    source: str
    role: str
    because: str


class _PlacementTables(TypedDict, total=False):
    cluster: dict[str, _SettingSource]
    engine: dict[str, _SettingSource]
    workers: dict[str, dict[str, _SettingSource]]
    passes: dict[str, dict[str, _SettingSource]]
    learned: list[LearnedMicroBatches]


class PlacementOverlay(_PlacementTables, total=False):
    always_saves_end: bool
    legacy: _PlacementTables
    v1: _PlacementTables
    """What differs with the older workers, and under the V1 trainer."""


@dataclass(frozen=True)
class SettingGroup:
    """The settings of one part of the job, such as its engine, under names that all releases share."""

    entries: Mapping[str, _SettingSource]
    config: Config

    def key(self, name: str) -> str | None:
        """None for a constant, and for a setting that the release lacks."""
        entry = self.entries.get(name)
        keys = entry if isinstance(entry, list) else [entry] if isinstance(entry, str) else []
        return next((key for key in keys if key in self.config.values), keys[0] if keys else None)

    def get(self, name: str, default: Any = None) -> Any:
        key = self.key(name)
        value = self.config.values.get(key) if key else self.entries.get(name)
        return default if value is None or is_open(value) else value

    def count(self, name: str, default: int = 0) -> int:
        value = self.get(name)
        return value if type(value) is int and 0 < value < 1 << 40 else default

    def open_keys(self, names: Iterable[str]) -> list[str]:
        return [key for key in map(self.key, names) if key and is_open(self.config.values.get(key))]

    @property
    def budget_key(self) -> str | None:
        """For a pass that fills its micro-batches by tokens, the key with their number."""
        return self.key("budget") if self.get("packs") else None

    @property
    def budget(self) -> int:
        return self.count("budget", self.count("default_budget"))


class UpstreamLayout:
    def __init__(self, config: Config, variants: Iterable[str]) -> None:
        """`variants` name the overlay's tables of differences that apply to the job."""
        tables, rows = config.profile.overlay("placement"), placement_keys(config.profile)
        for variant in variants:
            tables = extend(tables, tables.get(variant, {}))

        def group(path: str) -> SettingGroup:
            shared = {
                _NAMES.get(row, row): rows[row][0].lstrip("+") for row in _IN_KEY_TABLE.get(path, ()) if row in rows
            }
            return SettingGroup(shared | value_at(tables, path, {}), config)

        overlay = cast(PlacementOverlay, tables)
        self.config, self._learned, self.always_saves_end = config, overlay["learned"], overlay["always_saves_end"]
        self.cluster, self.engine = group("cluster"), group("engine")
        self.workers = {role: group(f"workers.{role}") for role in ("actor", "reference", "critic")}
        self.passes = {name: group(f"passes.{name}") for name in PHASES}

    @property
    def gpus(self) -> int | None:
        return self.cluster.count("nodes") * self.cluster.count("gpus_per_node") or None

    @property
    def unsupported(self) -> str | None:
        """What the job uses in place of FSDP with a colocated engine, if anything."""
        if (strategy := self.cluster.get("strategy")) not in _FSDP:
            return f"the `{strategy}` strategy"
        shares_gpus = self.config.role == "trainer" or self.config.one_pool
        if not (shares_gpus and self.cluster.get("colocated", True)) or "separate" in str(self.cluster.get("mode")):
            return "an engine on GPUs of its own"
        return None

    def micro_batches(self, name: str, sequences: int, longest: int, mean: int | None) -> MicroBatches | None:
        """None if a size is unset or unknown. Without a `mean`, or with padding, every sequence is the longest."""
        settings = self.passes[name]
        if not self.gpus or settings.open_keys(["sequence_parallel", "packs"]):
            return None
        ways = min(settings.count("sequence_parallel", 1), self.gpus)
        groups, packs = self.gpus // ways, bool(settings.get("packs"))
        own = ceil_div(sequences, groups)
        usual = min(mean or longest, longest) if self.workers["actor"].get("padding_free") else longest
        size = None
        if settings.budget_key:
            budget = 0 if settings.open_keys(["budget"]) else settings.budget * ways
        else:
            size = min(own, ceil_div(settings.count("global_size"), groups) or settings.count("size"))
            budget = size * (longest if packs else usual)
        if not budget:
            return None
        count = ceil_div(own, size) if size and not packs else min(own, ceil_div(own * usual, budget))
        tokens = max(min(budget, own * usual), longest)
        return MicroBatches(ways, own, count, None if packs else size, ceil_div(tokens, ways))

    def why_learned(self, name: str, recipe: Mapping[str, Any]) -> str | None:
        """Why the size of a pass's micro-batches changes what is learned, if it does. `recipe` is by dotted key."""
        for rule in self._learned:
            matches = [recipe.get(key) in among for key, among in rule.get("when", {}).items()]
            matches += [self.config.values.get(key) in among for key, among in rule.get("keys", {}).items()]
            if rule["role"] == name and any(matches) and recipe.get(rule.get("unless", "")) is None:
                return rule["because"]
        return None
