"""verl's or EasyR1's keys, as one launch has them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

from verlc.core.source import Position
from verlc.core.unknown import is_unknown
from verlc.lint.rules.ignored.idle import DEAD_KEY
from verlc.lint.rules.ignored.written import outwards
from verlc.lsp.launches import Scene
from verlc.lsp.markdown import code, codes, escaped
from verlc.lsp.vocabulary import About, Key, spelt
from verlc.tools.explain.glossary import Entry, entry_for
from verlc.tools.explain.history import lifetime_of, names_in
from verlc.tools.explain.stock import StockKey, addable_keys, find_key, has_key, trainer_configs
from verlc.upstream.config import Config, Origin
from verlc.upstream.profiles.history import explain_absence
from verlc.upstream.verl.compose.engines import engines

_MOST_VALUES = 5


class UpstreamKeys:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._profile = scene.choice.profile
        self._config = next(iter(scene.configs), None)

    @cached_property
    def keys(self) -> Mapping[str, Key]:
        keys = dict(_keys_of(self._stock)) if self._stock else {}
        if self._config is None:
            return keys
        # What this file adds is known only because it is being typed, and may be a slip.
        added = {s.key for s in self._config.settings if s.action == "add" and self._is_here(s.position)}
        for key in self._config.values.keys() - added:
            if key not in keys or (keys[key].needs_plus and not keys[key].is_section):
                keys |= {outer: Key(is_section=True) for outer in outwards(key) if outer not in keys} | {key: Key()}
        return {key: about for key, about in keys.items() if not key.endswith("_target_") and not is_unknown(key)}

    def choices(self, key: str) -> Sequence[Any]:
        if self._profile.system == "verl" and (names := [e.name for e in engines(self._profile) if e.group == key]):
            return names
        stock = self._stock_key(key)
        return (_choices(stock) or ([True, False] if isinstance(stock.default, bool) else [])) if stock else []

    def about(self, key: str) -> About | None:
        stock = self._stock_key(key) or find_key(key, self._profile)
        absence = None if stock else explain_absence(key, self._profile)
        is_known = stock or absence or key in self.keys or (self._config and key in self._config.values)
        if not is_known:
            return None
        entry, choice = self._entry(key, stock), self._scene.choice
        caveat = stock and stock.caveat
        rows = [
            *(("Value", value) for value in list(dict.fromkeys(self._values(key)))[:_MOST_VALUES]),
            ("Unit", entry and entry.unit),
            ("Default", _default(stock) if stock and not stock.is_section else None),
            ("Choices", codes(map(spelt, _choices(stock))) if stock else None),
            ("Caveat", caveat and caveat.text),
            ("Absent", absence and f"it was {absence.sentence}"),
            ("Profile", escaped(f"{choice.profile.id}, {choice.reason}")),
        ]
        return About(entry and entry.meaning, rows)

    def set_by(self, variable: str) -> Sequence[str]:
        return list(
            dict.fromkeys(
                key
                for config in (self._scene.configs if self._scene.job else ())
                for key, origin in config.origins.items()
                if (at := origin.assigned_at) and at.line == self._scene.line and self._is_here(at)
            )
        )

    @cached_property
    def _stock(self) -> Config | None:
        """The defaults of the launch's engine. The launch's own config loses a section while that is half typed."""
        if self._config and self._config.role == "other":
            return None
        own = self._config.values.keys() if self._config else set()
        stocks = (config for _, config in trainer_configs(self._profile))
        return min(stocks, key=lambda stock: len(stock.values.keys() ^ own) if own else 0, default=None)

    def _stock_key(self, key: str) -> StockKey | None:
        return StockKey(key, self._stock) if self._stock and has_key(self._stock, key) else None

    def _entry(self, key: str, stock: StockKey | None) -> Entry | None:
        system = self._profile.system
        if (entry := entry_for(key, system)) or (stock and stock.is_section):
            return entry
        # The glossary may have it under the name that another release uses.
        return next(
            filter(None, (entry_for(name, system) for name in sorted(names_in(lifetime_of(key, system))))), None
        )

    def _values(self, key: str) -> Iterator[str]:
        if (job := self._scene.job) is None:
            return
        for config in self._scene.configs:
            if key not in config.values or key in config.doubtful:
                continue
            value = config.values[key]
            text = code(job.reading.unknowns.restore(spelt(value)))
            notes = ["not known until the job runs"] if is_unknown(value) else []
            notes += self._origin(config.origins[key])
            notes += [escaped(job.secrets.mask(config.launch.condition))] if config.launch.condition else []
            yield f"{text} ({'; '.join(notes)})" if notes else text

    def _origin(self, origin: Origin) -> Iterator[str]:
        if origin.position is None:
            yield "derived by upstream" if origin.kind == "derived" else "the default"
        for verb, at in (("set", origin.position), ("assigned", origin.assigned_at)):
            if at and not (self._is_here(at) and at.line == self._scene.line):
                yield f"{verb} on line {at.line}" if self._is_here(at) else f"{verb} at {code(f'{at.file}:{at.line}')}"
        if origin.follows:
            yield f"follows {codes(origin.follows)}"

    def _is_here(self, position: Position | None) -> bool:
        return position is not None and os.path.realpath(position.file) == self._scene.real_path


def _choices(stock: StockKey) -> list[Any]:
    """Those that upstream checks at its start, or else those that it stumbles over later."""
    return stock.choices or next((names for _, names in stock.choice_checks("late")), [])


def _default(stock: StockKey) -> str:
    return code(spelt(stock.default)) + (f", following {codes(stock.follows)}" if stock.follows else "")


@lru_cache(maxsize=8)
def _keys_of(stock: Config) -> dict[str, Key]:
    keys = {}
    for key, value in stock.values.items():
        if not key.endswith("_target_"):
            caveat = StockKey(key, stock).caveat
            keys[key] = Key(spelt(value), is_dead=caveat is not None and caveat.code == DEAD_KEY.code)
    sections = {outer: Key(is_section=True) for key in keys for outer in outwards(key) if outer not in keys}
    return {**sections, **keys, **{key: Key(needs_plus=True) for key in addable_keys(stock)}}
