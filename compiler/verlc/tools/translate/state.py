"""One raising under way: reads of the source's meaning, and the upstream values that come of them.

A dialect writes what it can. Whatever it leaves out or bends shows when the result is lowered again, and is refused
then unless the dialect has declared it an approximation.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

from verlc.core.errors import VerlcError
from verlc.lint.job import load_job
from verlc.recipe.problems import is_open, shown
from verlc.tools.diff.meaning import Meaning, is_under
from verlc.upstream.config import Config
from verlc.upstream.lower.overlay import Overlay, overlay_of
from verlc.upstream.profiles import Profile


@cache
def stock_config(profile: Profile) -> Config:
    config = load_job(None, [], profile=profile.id).only_config()
    assert config is not None
    return config


class Raising:
    def __init__(self, meaning: Meaning, profile: Profile) -> None:
        self.meaning, self.profile = meaning, profile
        self.overlay: Overlay = overlay_of(profile)
        self.facts: Mapping[str, Any] = profile.overlay("translation")
        self.stock = stock_config(profile)
        self.values: dict[str, Any] = {}
        """What each upstream key must come to, whether or not it takes a word."""
        self.keys_of: dict[str, list[str]] = {}
        """The upstream keys that carry each recipe key, or each field of the cluster."""
        self.approximations: dict[str, str] = {}
        self.refusals: dict[str, str] = {}
        """Both by recipe key or section, with the reason."""
        self.notes: list[str] = []
        self.files: dict[str, str] = {}
        """The text of each file that the job needs, by its name in the translation's folder."""
        self.conversions: dict[str, list[str]] = {}
        """The words after `verlc data convert`, by the file that they make."""
        self.adapter_variables: dict[str, str] = {}
        """What the launch must export for the reward adapter."""
        self.stand_ins: dict[str, str] = {}
        """The recipe keys that one of those files carries, with its name."""

    def get(self, key: str) -> Any:
        """A value to pass on, which may be an unknown."""
        return self.meaning.get(key)

    def known(self, key: str) -> Any:
        """A value to decide on."""
        if is_open(value := self.get(key)):
            raise VerlcError(f"the translation depends on `{key}`, which is unknown", "give it with --env NAME=VALUE")
        return value

    def uses(self, section: str) -> bool:
        return any(is_under(key, section) for key in self.meaning)

    def has(self, key: str) -> bool:
        """Whether the target's stock config has this key."""
        return key in self.stock.values

    def set(self, key: str, value: Any, *sources: str) -> None:
        self.values[key] = value
        for source in sources:
            self.keys_of.setdefault(source, []).append(key)

    def copy(self, source: str, key: str | None, otherwise: Any = ...) -> None:
        """Carry a value over if the target has the key. `otherwise` is upstream's way to say null."""
        value = self.meaning.get(source, otherwise)
        if key and value is not ... and (self.has(key) or key in self.overlay.implied):
            self.set(key, value, source)

    def choose(self, source: str, key: str, table: str, value: str | None = None) -> None:
        """Upstream's name for a recipe's choice, by one of the lowering overlay's `choices`."""
        wanted, table_names = value or self.get(source), self.overlay.choices[table]
        names = [name for name, ours in table_names.items() if ours == wanted]
        if names or is_open(wanted):
            stock = self.stock.get(key)
            self.set(key, stock if stock in names else names[0] if names else wanted, source)
        else:
            offered = ", ".join(dict.fromkeys(name for name in table_names.values() if name != "bypass"))
            self.refuse(source, f"it has only {offered}")

    def approximate(self, reason: str, *sources: str) -> None:
        self.approximations |= dict.fromkeys(sources, reason)

    def refuse(self, source: str, cause: str | None = None) -> None:
        value = f": {shown(self.meaning[source])}" if source in self.meaning else ": null" * (not self.uses(source))
        reason = f"{self.profile.id} cannot express `{source}{value}`"
        self.refusals.setdefault(source, f"{reason}; {cause}" if cause else reason)

    def stand_in(self, name: str, *sections: str) -> None:
        self.stand_ins |= dict.fromkeys(sections, name)
