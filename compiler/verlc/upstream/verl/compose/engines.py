"""verl's training backends. Each has its own tree of keys, chosen by a config group or by another primary config."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from verlc.frontend.omegaconf.interpolate import ResolutionError
from verlc.frontend.omegaconf.tree import ListOrMapError, leaves, raw_at
from verlc.frontend.overrides import Override
from verlc.upstream.profiles import Profile
from verlc.upstream.verl.compose.defaults import DefaultsError
from verlc.upstream.verl.compose.stock import Stock, stock_layers, stock_of


class TrainingEngine(NamedTuple):
    name: str
    primary: str
    group: str | None = None
    """None if the primary config alone decides."""

    @property
    def choice(self) -> tuple[Override, ...]:
        return (Override("set", self.group, None, self.name),) if self.group else ()

    def words_from(self, current: "TrainingEngine") -> list[str]:
        """What switches a launch of the stock trainer to this engine."""
        flag = [f"--config-name={self.primary}"] if self.primary != current.primary else []
        return [*flag, *([f"{self.group}={self.name}"] if self.group and self != current else [])]


@cache
def engines(profile: Profile) -> list[TrainingEngine]:
    """The default comes first. The overlay only names candidates, since a fork may lack any of them."""
    overlay, configs = profile.release, profile.facts("configs")
    group, primary = overlay["engine_group"], overlay["primary"]
    default = stock_for_engine(profile, TrainingEngine("", primary)).tree.get(group)
    names = [name.removeprefix(f"{group}/") for name in configs if name.startswith(f"{group}/")]
    found = [TrainingEngine(name, primary, group) for name in sorted(names, key=lambda name: (name != default, name))]
    found = found if default in names else [TrainingEngine(overlay["default_engine"], primary)]
    taken = {engine.name for engine in found}
    trees = overlay["engine_trees"].items()
    return [*found, *(TrainingEngine(name, tree) for name, tree in trees if name not in taken and tree in configs)]


@cache
def stock_for_engine(profile: Profile, engine: TrainingEngine) -> Stock:
    """The trainer's defaults with one engine; empty if a fork's files do not compose."""
    try:
        return stock_of(profile, stock_layers(profile, engine.primary, engine.choice))
    except (DefaultsError, ListOrMapError, ResolutionError):
        return stock_of(profile, ())


def best_engine(profile: Profile, tree: Mapping[Any, Any]) -> TrainingEngine:
    """The engine that a tree names, or else the one that has the most of its keys."""
    for engine in engines(profile):
        if engine.group and tree.get(engine.group) == engine.name:
            return engine
    strategy = raw_at(tree, profile.release["strategy_key"].split("."))
    paths = [path for path, _ in leaves(tree)]
    misses = {}
    for engine in sorted(engines(profile), key=lambda engine: engine.name != strategy):
        misses[engine] = sum(not stock_for_engine(profile, engine).has(path) for path in paths)
        if not misses[engine]:
            break
    return min(misses, key=misses.__getitem__)
