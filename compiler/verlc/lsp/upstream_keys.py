"""verl's or EasyR1's keys, as one launch has them."""

import os
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

from verlc.core.source import Position
from verlc.core.text import code_span
from verlc.core.trees import key_and_sections
from verlc.core.unknown import is_unknown
from verlc.lint.rules.ignored.known_keys import DEAD_KEY
from verlc.lsp.launches import CursorContext
from verlc.lsp.vocabulary import KeyInfo, Vocabulary, code_spans, escaped, page, value_text
from verlc.tools.explain.glossary import entry_for
from verlc.tools.explain.history import entry_under_any_name
from verlc.tools.explain.stock import StockKey, addable_keys, find_key, has_key, trainer_configs
from verlc.upstream.config import Config, Origin
from verlc.upstream.dialect import dialect_of
from verlc.upstream.profiles.history import explain_absence

_MAX_VALUES = 5


class UpstreamKeys(Vocabulary):
    def __init__(self, context: CursorContext) -> None:
        self._context = context
        self._profile = context.choice.profile
        self._config = next(iter(context.configs), None)

    @cached_property
    def keys(self) -> Mapping[str, KeyInfo]:
        keys = dict(_keys_of(self._stock)) if self._stock else {}
        if self._config is None:
            return keys
        # What this file adds is known only because it is being typed, and may be a typo.
        added = {s.key for s in self._config.settings if s.action == "add" and self._is_here(s.position)}
        for key in self._config.values.keys() - added:
            if key not in keys or (keys[key].needs_plus and not keys[key].is_section):
                keys |= _sections_around([key], keys) | {key: KeyInfo()}
        return {key: about for key, about in keys.items() if not key.endswith("_target_") and not is_unknown(key)}

    def choices(self, key: str) -> Sequence[Any]:
        if key == self._profile.release.get("engine_group") and self._stock_key(key):
            engines = dialect_of(self._profile).composer.engine_words(self._profile)
            return [name for name, words in engines.items() if not words or f"{key}={name}" in words]
        stock = self._stock_key(key)
        return (_choices(stock) or ([True, False] if isinstance(stock.default, bool) else [])) if stock else []

    def about(self, key: str) -> str | None:
        stock = self._stock_key(key) or find_key(key, self._profile)
        absence = None if stock else explain_absence(key, self._profile)
        is_known = stock or absence or key in self.keys or (self._config and key in self._config.values)
        if not is_known:
            return None
        look_up = entry_for if stock and stock.is_section else entry_under_any_name
        entry, choice = look_up(key, self._profile.system), self._context.choice
        caveat = stock.caveat if stock else None
        rows = [
            *(("Value", value) for value in list(dict.fromkeys(self._values(key)))[:_MAX_VALUES]),
            ("Unit", entry and entry.unit),
            ("Default", _default(stock) if stock and not stock.is_section else None),
            ("Choices", code_spans(_choices(stock)) if stock else None),
            ("Caveat", caveat.text if caveat else None),
            ("Absent", absence and f"it was {absence.sentence}"),
            ("Profile", escaped(f"{choice.profile.id}, {choice.reason}")),
        ]
        return page(key, entry and entry.meaning, rows)

    def set_by_line(self) -> Sequence[str]:
        configs = self._context.configs if self._context.job else ()
        places = ((key, origin.assigned_at) for config in configs for key, origin in config.origins.items())
        line = self._context.line
        return list(dict.fromkeys(key for key, at in places if at and at.line == line and self._is_here(at)))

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

    def _values(self, key: str) -> Iterator[str]:
        if (job := self._context.job) is None:
            return
        for config in self._context.configs:
            if key not in config.values or key in config.doubtful:
                continue
            value = config.values[key]
            text = code_span(job.analysis.unknowns.restore(value_text(value)))
            notes = ["not known until the job runs"] if is_unknown(value) else []
            notes += self._origin(config.origins[key])
            notes += [escaped(job.secrets.mask(config.launch.condition))] if config.launch.condition else []
            yield f"{text} ({'; '.join(notes)})" if notes else text

    def _origin(self, origin: Origin) -> Iterator[str]:
        if origin.position is None:
            yield "derived by upstream" if origin.kind == "derived" else "the default"
        for verb, at in (("set", origin.position), ("assigned", origin.assigned_at)):
            if at and not self._is_here(at):
                yield f"{verb} at {code_span(f'{at.file}:{at.line}')}"
            elif at and at.line != self._context.line:
                yield f"{verb} on line {at.line}"
        if origin.follows:
            yield f"follows {code_spans(origin.follows)}"

    def _is_here(self, position: Position | None) -> bool:
        return position is not None and os.path.realpath(position.file) == self._context.real_path


def _choices(stock: StockKey) -> list[Any]:
    """Those that upstream checks at start-up, or else in training."""
    return stock.choices or next((names for _, names in stock.choice_checks(stages=["training"])), [])


def _default(stock: StockKey) -> str:
    return code_span(value_text(stock.default)) + (f", following {code_spans(stock.follows)}" if stock.follows else "")


@lru_cache(maxsize=8)
def _keys_of(stock: Config) -> dict[str, KeyInfo]:
    keys = {}
    for key, value in stock.values.items():
        if not key.endswith("_target_"):
            caveat = StockKey(key, stock).caveat
            keys[key] = KeyInfo(value_text(value), is_dead=caveat is not None and caveat.code == DEAD_KEY.code)
    return _sections_around(keys, keys) | keys | {key: KeyInfo(needs_plus=True) for key in addable_keys(stock)}


def _sections_around(keys: Iterable[str], known: Container[str]) -> dict[str, KeyInfo]:
    return {outer: KeyInfo(is_section=True) for key in keys for outer in key_and_sections(key) if outer not in known}
