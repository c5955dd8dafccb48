"""verl's own config trees, merged once for each choice of files."""

from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Any

from verlc.core.trees import ABSENT
from verlc.frontend.launch import Analysis, Environment, Launch
from verlc.frontend.omegaconf.interpolate import Interpolator, KeyPath
from verlc.frontend.omegaconf.tree import Editor, nested, raw_at
from verlc.frontend.overrides import Override
from verlc.upstream.compose.state import CONFIG_NOT_FOUND, ComposeState
from verlc.upstream.profiles import Profile
from verlc.upstream.verl.compose.defaults import DefaultsError, Layer, expand_defaults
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

    def __init__(self, profile: Profile, files: Iterable[tuple[str, str, str]]) -> None:
        state = _blank_state(profile)
        self.tree, self._functions = state.tree, state.functions
        for folder, name, package in files:
            document = bundled_configs(profile, folder)[name]["document"]
            Editor(self.tree, self._functions).merge(placed(document or {}, package))
        self.tree.pop("hydra", None)

    @cached_property
    def resolved(self) -> dict[Any, Any]:
        return Interpolator(self.tree, self._functions).resolve()

    def has(self, path: KeyPath) -> bool:
        return raw_at(self.tree, path) is not ABSENT or raw_at(self.resolved, path) is not ABSENT


_merged = lru_cache(maxsize=32)(Stock)


def stock_of(profile: Profile, layers: Iterable[Layer]) -> Stock:
    return _merged(profile, tuple((layer.file.bundled_in, layer.file.name, layer.package) for layer in layers))


@lru_cache(maxsize=32)
def stock_layers(profile: Profile, name: str, overrides: tuple[Override, ...]) -> tuple[Layer, ...]:
    """The files of a stock primary config, when there are no others to choose from."""
    search = SearchPath(_blank_state(profile))
    search.add_stock()
    primary = search.load(name)
    if primary is None:
        raise DefaultsError(CONFIG_NOT_FOUND, f"there is no config `{name}`", "check the fork's config folder")
    return tuple(expand_defaults(search, primary, overrides))
