"""Where and in what micro-batches an upstream job works, read by the keys that its key table names."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from verlc.recipe.batches import MicroBatches, ceil_div
from verlc.recipe.problems import is_open
from verlc.tools.plan.models import PHASES
from verlc.upstream.config import Config
from verlc.upstream.key_table import key_table

_STRATEGIES = {"fsdp": (None, "fsdp", "fsdp2"), "megatron": ("megatron",), "veomni": ("veomni",)}
_ENTROPY_CHUNK = 2048
# The rows of `placement` that each group takes.
_SHARED_ROWS = {
    "cluster": ("nodes", "gpus_per_node"),
    "engine": ("tensor_parallel", "memory_share"),
    "actor_worker": ("weights_dtype", "padding_free", "offload_parameters", "offload_optimizer"),
    "old_pass": ("scoring_sequences", "scoring_tokens", "sequence_parallel"),
    "actor_pass": ("update_sequences", "update_tokens", "sequence_parallel", "packs"),
}
_NAMES = {
    "scoring_sequences": "size",
    "update_sequences": "size",
    "scoring_tokens": "budget",
    "update_tokens": "budget",
}


@dataclass(frozen=True)
class SettingGroup:
    """The settings of one part of the job, such as its engine, under names that all releases share."""

    entries: Mapping[str, list[str] | int]
    config: Config

    def key(self, name: str) -> str | None:
        """None for a constant, and for a setting that the release lacks."""
        if not isinstance(keys := self.entries.get(name), list):
            return None
        return next((key for key in keys if key in self.config.values), keys[0])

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

    def entropy_tokens(self, tokens: int) -> int:
        """For a worker, how many of a micro-batch's tokens have their entropy computed at once."""
        return min(tokens, _ENTROPY_CHUNK) if self.get("chunked_entropy") else tokens


class UpstreamLayout:
    def __init__(self, config: Config, variants: Collection[str]) -> None:
        """`variants` are those of the key table's `layout_variants` that apply to the job."""
        table = key_table(config.profile)
        layouts = [table.layout, *(layout for name, layout in table.layout_variants.items() if name in variants)]

        def group(name: str) -> SettingGroup:
            rows = (row for row in _SHARED_ROWS.get(name, ()) if row in table.placement)
            shared = {_NAMES.get(row, row): [table.placement[row][0].lstrip("+")] for row in rows}
            own = {setting: keys for layout in layouts for setting, keys in layout.get(name, {}).items()}
            section = own.pop("section", None)
            for setting, keys in own.items():
                if isinstance(keys, list) and isinstance(section, list):
                    own[setting] = [section[0] + key if key.startswith(".") else key for key in keys]
            return SettingGroup({**shared, **own}, config)

        self.config, self.always_saves_end = config, table.behaviour.always_saves_end
        self._learned = [case for case in table.learned.values() if "legacy" in variants or not case.legacy_workers]
        self.backend = next((name for name in _STRATEGIES if name in variants), "fsdp")
        self.cluster, self.engine = group("cluster"), group("engine")
        self.workers = {role: group(f"{role}_worker") for role in ("actor", "reference", "critic")}
        self.passes = {name: group(f"{name}_pass") for name in PHASES}

    @property
    def gpus(self) -> int | None:
        return self.cluster.count("nodes") * self.cluster.count("gpus_per_node") or None

    @property
    def model_parallel(self) -> int:
        """The GPUs over which Megatron splits the layers that one token passes."""
        actor = self.workers["actor"]
        return actor.count("tensor_parallel", 1) * actor.count("pipeline_parallel", 1)

    @property
    def unsupported(self) -> str | None:
        """What the job uses that no estimate covers, if anything."""
        if (strategy := self.cluster.get("strategy")) not in _STRATEGIES[self.backend]:
            return f"the `{strategy}` strategy" + " without that engine's config" * (strategy in _STRATEGIES)
        if name := next(filter(self.cluster.get, ("megatron_fsdp", "dynamic_context")), None):
            return f"`{self.cluster.key(name)}`"
        # The asynchronous trainers give their engine its GPUs in a section of its own.
        shares_gpus = self.config.role == "trainer" or self.config.one_pool or not self.cluster.get("engine_gpus")
        if not (shares_gpus and self.cluster.get("colocated", True)) or "separate" in str(self.cluster.get("mode")):
            return "an engine on GPUs of its own"
        return None

    def replicas(self, sequence_parallel: int) -> int:
        """The groups of GPUs that each take their own sequences."""
        return max(1, (self.gpus or 1) // (sequence_parallel * self.model_parallel))

    def micro_batches(self, name: str, sequences: int, longest: int, mean: int | None) -> MicroBatches | None:
        """None if a size is unset or unknown. Without a `mean`, or with padding, every sequence is the longest."""
        settings = self.passes[name]
        if not self.gpus or settings.open_keys(["sequence_parallel", "packs"]):
            return None
        if self.workers["actor"].open_keys(["tensor_parallel", "pipeline_parallel"]):
            return None
        ways, packs = min(settings.count("sequence_parallel", 1), self.gpus), bool(settings.get("packs"))
        groups = self.replicas(ways)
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
        for case in self._learned:
            matches = [recipe.get(key) in among for key, among in case.when.items()]
            matches += [self.config.values.get(key) in among for key, among in case.keys.items()]
            if case.role == name and any(matches) and recipe.get(case.unless) is None:
                return case.because
        return None
