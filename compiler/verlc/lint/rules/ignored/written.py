"""What the user set, beside what the release would have without it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any

from verlc.core.unknown import is_unknown
from verlc.frontend.omegaconf.interpolate import ABSENT
from verlc.frontend.omegaconf.structured import Schema
from verlc.frontend.omegaconf.tree import raw_at
from verlc.lint.faults import shown
from verlc.lint.view import View
from verlc.upstream.config import Config, Setting
from verlc.upstream.profiles import Profile
from verlc.upstream.verl.compose.engines import Engine, engines, stock_for_engine

_MOST_NAMED = 3


class Written:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.view = View(config)
        self.overlay = config.profile.overlay("ignored")
        last = {setting.key: setting for setting in config.settings}
        self.settings = {
            key: setting
            for key, setting in last.items()
            if setting.action in ("set", "add") and key in config.values and not is_unknown(key)
            if not self.view.is_excused(key)
        }
        """The settings that stand in the end, and that no diagnostic has explained yet."""

    def explained(self, settings: Iterable[Setting]) -> None:
        for setting in settings:
            self.settings.pop(setting.key, None)

    def value(self, setting: Setting) -> Any:
        """As the user gave it, even where upstream then puts another in its place."""
        is_interpolated = isinstance(setting.value, str | list) and "${" in str(setting.value)
        return self.config.values[setting.key] if is_interpolated else setting.value

    def is_in_file(self, setting: Setting) -> bool:
        position = setting.position
        return position is not None and position.file.endswith((".yaml", ".yml", ".json"))

    def is_default(self, setting: Setting) -> bool:
        """Under any engine, and whether or not an interpolation is spelt out."""
        path, profile = setting.key.split("."), self.config.profile
        if any(raw_at(tree, path) == setting.value for tree in _stock_trees(profile)):
            return True
        origin = self.config.origins[setting.key]
        return self.is_in_file(setting) and bool(origin.follows) and origin.kind == "file"

    def is_passed_on(self, key: str) -> bool:
        """Whether a value that the user wrote interpolates the key, or a section around it."""
        return bool(self._followed) and any(outer in self._followed for outer in outwards(key))

    @cached_property
    def _followed(self) -> set[str]:
        origins = (self.config.origins.get(setting.key) for setting in self.config.settings)
        return {key for origin in origins if origin and origin.kind != "derived" for key in origin.follows}

    def sentence(self, settings: Sequence[Setting], predicate: str) -> str:
        """A message on the first setting, which goes on to name the others."""
        first, *others = settings
        value = self.value(first)
        text = f"`{first.key}{'' if is_unknown(value) else '=' + shown(value)}` {predicate}"
        if not others:
            return text
        names = ", ".join(f"`{other.key}`" for other in others[:_MOST_NAMED])
        more = f" and {len(others) - _MOST_NAMED} more" if len(others) > _MOST_NAMED else ""
        return f"{text}; the same goes for {names}{more}"


def stock_value(profile: Profile, path: Sequence[str]) -> Any:
    """What the first engine that has the key gives it, or ABSENT."""
    return next((found for tree in _stock_trees(profile) if (found := raw_at(tree, path)) is not ABSENT), ABSENT)


@cache
def default_tree(profile: Profile) -> dict[Any, Any]:
    """The default engine's, which most launches have already loaded."""
    if profile.system == "easyr1":
        return Schema(profile.facts("dataclasses")).defaults()
    return stock_for_engine(profile, Engine("", profile.overlay("compose")["primary"])).tree


def _stock_trees(profile: Profile) -> Iterator[dict[Any, Any]]:
    yield default_tree(profile)
    if profile.system == "verl":
        yield from (stock_for_engine(profile, engine).tree for engine in engines(profile)[1:])


def outwards(key: str) -> Iterator[str]:
    """The key, then each section around it."""
    while key:
        yield key
        key = key.rpartition(".")[0]
