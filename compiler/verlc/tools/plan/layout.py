"""An upstream job's placement, read by the keys in its profile's `overlay/placement.toml`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from verlc.recipe.problems import is_open
from verlc.upstream.config import Config
from verlc.upstream.profiles.inherit import extend

_FSDP = (None, "fsdp", "fsdp2")


@dataclass(frozen=True)
class Table:
    """One of the overlay's tables, with the job's value for each of its names."""

    entries: Mapping[str, Any]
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


class Pieces(NamedTuple):
    """How one pass is cut up."""

    ways: int
    """The GPUs that share each sequence."""
    sequences: int
    """Those of each group of `ways` GPUs."""
    micro_sequences: int | None
    """None if micro-batches go by tokens."""
    micro_tokens: int
    """On one GPU."""
    micro_batches: int


class Layout:
    def __init__(self, config: Config, variants: Iterable[str]) -> None:
        """`variants` name the overlay's tables of differences that apply to the job."""
        overlay = config.profile.overlay("placement")
        for variant in variants:
            overlay = extend(overlay, overlay.get(variant, {}))
        self.config, self._maths = config, overlay["maths"]
        self.always_saves_end = bool(overlay["always_saves_end"])
        self.cluster, self.engine = Table(overlay["cluster"], config), Table(overlay["engine"], config)
        self.workers = {name: Table(entries, config) for name, entries in overlay["workers"].items()}
        self.passes = {name: Table(entries, config) for name, entries in overlay["passes"].items()}

    @property
    def gpus(self) -> int | None:
        return self.cluster.count("nodes") * self.cluster.count("gpus_per_node") or None

    @property
    def foreign(self) -> str | None:
        """What the job uses in place of FSDP with a colocated engine, if anything."""
        if (strategy := self.cluster.get("strategy")) not in _FSDP:
            return f"the `{strategy}` strategy"
        shares_gpus = self.config.role == "trainer" or self.config.one_pool
        if not (shares_gpus and self.cluster.get("colocated", True)) or "separate" in str(self.cluster.get("mode")):
            return "an engine on GPUs of its own"
        return None

    def pieces(self, name: str, sequences: int, longest: int, mean: int | None) -> Pieces | None:
        """None if a size is unset or unknown. Without a `mean`, or with padding, every sequence is the longest."""
        table = self.passes[name]
        if not self.gpus or table.open_keys(["ways", "dynamic"]):
            return None
        ways = min(table.count("ways", 1), self.gpus)
        groups, dynamic = self.gpus // ways, bool(table.get("dynamic"))
        own = -(-sequences // groups)
        usual = min(mean or longest, longest) if self.workers["actor"].get("unpadded") else longest
        size = None
        if dynamic and table.key("budget"):
            budget = 0 if table.open_keys(["budget"]) else table.count("budget", table.count("default_budget")) * ways
        else:
            size = min(own, -(-table.count("global_size") // groups) or table.count("size"))
            budget = size * (longest if dynamic else usual)
        if not budget:
            return None
        count = -(-own // size) if size and not dynamic else min(own, -(-own * usual // budget))
        tokens = max(min(budget, own * usual), longest)
        return Pieces(ways, own, None if dynamic else size, -(-tokens // ways), count)

    def why_fixed(self, name: str, recipe: Mapping[str, Any]) -> str | None:
        """Why a pass's micro-batches are part of what is learned, if they are. `recipe` is by dotted key."""
        for rule in self._maths:
            signs = [(recipe, rule.get("when", {})), (self.config.values, rule.get("keys", {}))]
            applies = any(values.get(key) in among for values, wanted in signs for key, among in wanted.items())
            if rule["pass"] == name and applies and recipe.get(rule.get("unless", "")) is None:
                return str(rule["because"])
        return None
