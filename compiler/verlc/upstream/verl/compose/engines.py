"""verl's own config trees. Each training engine has one, chosen by a config group or by another primary config."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

from verlc.core.trees import ABSENT
from verlc.frontend.launch import Analysis, Environment, Launch
from verlc.frontend.omegaconf.interpolate import Interpolator, KeyPath, ResolutionError
from verlc.frontend.omegaconf.tree import Editor, ListOrMapError, leaves, nested, raw_at
from verlc.frontend.overrides import Override
from verlc.upstream.compose.state import CONFIG_NOT_FOUND, ComposeState
from verlc.upstream.config import StockFile
from verlc.upstream.profiles import Profile
from verlc.upstream.verl.compose.defaults import DefaultsError, Expansion, Layer
from verlc.upstream.verl.compose.search import SearchPath, bundled_configs


def placed(data: Any, package: str) -> dict[Any, Any]:
    """A config file's keys, without its defaults list, under its package."""
    content = {key: value for key, value in data.items() if key != "defaults"}
    tree: dict[Any, Any] = nested(package.split(".") if package else (), content)
    return tree


def _blank_state(profile: Profile) -> ComposeState:
    return ComposeState(Launch(profile.module, (), Environment(), "/"), profile, Analysis())


class Stock:
    """A tree of stock configs. It is shared, so never change it."""

    def __init__(self, profile: Profile, files: Iterable[StockFile]) -> None:
        state = _blank_state(profile)
        self.tree, self._functions = state.tree, state.functions
        for folder, name, package in files:
            document = bundled_configs(profile, folder)[name]["document"]
            Editor(self.tree, self._functions).merge(placed(document or {}, package))
        self.tree.pop("hydra", None)
        self._has: dict[KeyPath, bool] = {}

    @cached_property
    def resolved(self) -> dict[Any, Any]:
        return Interpolator(self.tree, self._functions).resolve()

    def has(self, path: KeyPath) -> bool:
        if path not in self._has:  # Every job of a repository asks about the same keys.
            self._has[path] = raw_at(self.tree, path) is not ABSENT or raw_at(self.resolved, path) is not ABSENT
        return self._has[path]


_merged = lru_cache(maxsize=32)(Stock)


def stock_of(profile: Profile, layers: Iterable[Layer]) -> Stock:
    return _merged(profile, stock_files(layers))


def stock_files(layers: Iterable[Layer]) -> tuple[StockFile, ...]:
    return tuple(StockFile(file.bundled_in, file.name, package) for file, package in layers if file.bundled_in)


@lru_cache(maxsize=32)
def stock_layers(profile: Profile, name: str, overrides: tuple[Override, ...]) -> tuple[Layer, ...]:
    """The files of a stock primary config, when there are no others to choose from."""
    search = SearchPath(_blank_state(profile))
    search.add_stock()
    primary = search.load(name)
    if primary is None:
        raise DefaultsError(CONFIG_NOT_FOUND, f"there is no config `{name}`", "check the fork's config folder")
    return tuple(Expansion(search, overrides).layers(primary))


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


def default_trees(profile: Profile) -> Iterator[dict[Any, Any]]:
    # Most launches have merged the first tree already, and most callers need no other.
    yield stock_for_engine(profile, TrainingEngine("", profile.release["primary"])).tree
    yield from (stock_for_engine(profile, engine).tree for engine in engines(profile)[1:])


def engine_words(profile: Profile) -> dict[str, list[str]]:
    return {engine.name: engine.words_from(engines(profile)[0]) for engine in engines(profile)}


def best_engine(profile: Profile, tree: Mapping[Any, Any]) -> TrainingEngine:
    """The engine that a tree names, or else the one that has the most of its keys."""
    for engine in engines(profile):
        if engine.group and tree.get(engine.group) == engine.name:
            return engine
    strategy = raw_at(tree, profile.release["strategy_key"].split("."))
    paths = [path for path, _ in leaves(tree)]
    misses = {}
    for engine in sorted(engines(profile), key=lambda engine: engine.name != strategy):
        misses[engine] = len(paths) - sum(map(stock_for_engine(profile, engine).has, paths))
        if not misses[engine]:
            break
    return min(misses, key=misses.__getitem__)
