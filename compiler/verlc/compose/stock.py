"""verl's own config trees, merged once for each choice of files."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

from verlc.compose.defaults import Layer, expand_defaults
from verlc.compose.draft import Draft
from verlc.compose.interpolate import ABSENT, Interpolator, KeyPath
from verlc.compose.search import SearchPath
from verlc.compose.tree import Editor, nested, raw_at
from verlc.launch import Environment, Launch, Reading
from verlc.profiles import Profile
from verlc.read.overrides import Override


def placed(data: Any, package: str) -> dict[Any, Any]:
    """A config file's keys, without its defaults list, under its package."""
    content = {key: value for key, value in data.items() if key != "defaults"}
    tree: dict[Any, Any] = nested(package.split(".") if package else (), content)
    return tree


def _blank_draft(profile: Profile) -> Draft:
    return Draft(Launch(profile.module, (), Environment(), "/"), profile, Reading())


class Stock:
    """A tree of stock configs. It is shared, so never change it."""

    def __init__(self, profile: Profile, files: Iterable[tuple[str, str]]) -> None:
        draft = _blank_draft(profile)
        self.tree, self._functions = draft.tree, draft.functions
        self._resolved: dict[Any, Any] | None = None
        for name, package in files:
            Editor(self.tree, self._functions).merge(placed(profile.facts("configs")[name]["document"] or {}, package))

    @property
    def resolved(self) -> dict[Any, Any]:
        if self._resolved is None:
            self._resolved = Interpolator(self.tree, self._functions).resolve()
        return self._resolved

    def has(self, path: KeyPath) -> bool:
        return raw_at(self.tree, path) is not ABSENT or raw_at(self.resolved, path) is not ABSENT


_merged = lru_cache(maxsize=32)(Stock)


def stock_of(profile: Profile, layers: Iterable[Layer]) -> Stock:
    return _merged(profile, tuple((layer.file.name, layer.package) for layer in layers))


@cache
def engines(profile: Profile) -> list[str]:
    """The choices of the group that swaps the training backend, the default first."""
    group = profile.overlay("compose")["engine_group"]
    default = stock_for_engine(profile, None).tree[group]
    names = [name.rpartition("/")[2] for name in profile.facts("configs") if name.startswith(f"{group}/")]
    return sorted(names, key=lambda name: (name != default, name))


@cache
def stock_for_engine(profile: Profile, engine: str | None) -> Stock:
    """The trainer's defaults with one choice of engine; None is upstream's own choice."""
    overlay = profile.overlay("compose")
    choice = (Override("set", overlay["engine_group"], None, engine),) if engine else ()
    return stock_of(profile, stock_layers(profile, overlay["primary"], choice))


@lru_cache(maxsize=32)
def stock_layers(profile: Profile, name: str, overrides: tuple[Override, ...]) -> tuple[Layer, ...]:
    """The files of a stock primary config, when there are no others to choose from."""
    search = SearchPath(_blank_draft(profile))
    search.add_stock()
    primary = search.load(name)
    assert primary is not None
    return tuple(expand_defaults(search, primary, overrides))


def best_engine(profile: Profile, tree: dict[Any, Any], paths: list[KeyPath]) -> str:
    """The engine that a tree names, or else the first of those that have the most of its keys."""
    named = tree.get(profile.overlay("compose")["engine_group"])
    if named in engines(profile):
        return str(named)
    misses = {}
    for engine in engines(profile):
        misses[engine] = sum(not stock_for_engine(profile, engine).has(path) for path in paths)
        if not misses[engine]:
            break
    return min(misses, key=misses.__getitem__)
