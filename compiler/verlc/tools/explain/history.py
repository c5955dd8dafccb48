"""One setting's changes from release to release."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from verlc.core.trees import MISSING
from verlc.lint.rules.ignored.known_keys import DEAD_KEY
from verlc.tools.explain.glossary import GlossaryEntry, entry_for, notes_on
from verlc.tools.explain.stock import StockKey, find_key
from verlc.upstream.profiles import load_profile
from verlc.upstream.profiles.history import explain_absence
from verlc.upstream.profiles.index import index_of

Lifetime = dict[str, StockKey | None]
"""The setting in each release, oldest first, under the name that it has there."""


@dataclass(frozen=True)
class KeyChange:
    release: str
    kind: str
    """`added`, `removed`, `renamed`, `default`, `choices`, `dead` or `meaning`."""
    text: str


def lifetime_of(key: str, system: str) -> Lifetime:
    found = {}
    for release in index_of(system).releases:
        profile = load_profile(release)
        absence = explain_absence(key, profile)
        found[release] = find_key((absence and absence.twin) or key, profile)
    return found


def names_in(lifetime: Lifetime) -> set[str]:
    return {stock.key for stock in lifetime.values() if stock}


def entry_under_any_name(key: str, system: str) -> GlossaryEntry | None:
    """The glossary may have a key under the name that another release uses."""
    if entry := entry_for(key, system):
        return entry
    return next(filter(None, (entry_for(name, system) for name in sorted(names_in(lifetime_of(key, system))))), None)


def changes_in(lifetime: Lifetime) -> list[KeyChange]:
    changes = []
    states = list(lifetime.values())
    # Nothing is known of the time before the oldest release, so it is compared with itself.
    for release, old, new in zip(lifetime, [states[0], *states], states, strict=False):
        changes += [KeyChange(release, kind, text) for kind, text in _differences(old, new)]
        changes += [KeyChange(release, "meaning", text) for text in notes_on(names_in(lifetime), release)]
    return changes


def _differences(old: StockKey | None, new: StockKey | None) -> Iterator[tuple[str, str]]:
    if new is None:
        yield from [("removed", "removed")] if old else []
        return
    if old is None:
        yield "added", "added" if new.is_section else f"added, with the default {shown_default(new.default)}"
    else:
        if old.key != new.key:
            yield "renamed", f"renamed from `{old.key}` to `{new.key}`"
        has_defaults, followed = not (old.is_section or new.is_section), listed(old.follows or new.follows)
        if has_defaults and old.default != new.default:
            yield "default", f"the default goes from {shown_default(old.default)} to {shown_default(new.default)}"
        if has_defaults and bool(old.follows) != bool(new.follows):
            yield "default", f"the default {'now' if new.follows else 'no longer'} follows {followed}"
        if old.choices and new.choices and old.choices != new.choices:
            yield "choices", "; ".join([*_only_in(new, old, "gains"), *_only_in(old, new, "loses")])
    if (reason := _dead_reason(new)) and not (old and _dead_reason(old)):
        yield "dead", reason


def _only_in(this: StockKey, other: StockKey, verb: str) -> list[str]:
    names = [name for name in this.choices if name not in other.choices]
    return [f"{verb} {listed(names)}"] if names else []


def _dead_reason(stock: StockKey) -> str | None:
    caveat = stock.caveat
    return caveat.text if caveat and caveat.code == DEAD_KEY.code else None


def listed(names: list[Any]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def shown_default(value: Any) -> str:
    if value == MISSING:
        return "`???` (it must be set)"
    return f"`{value if value and isinstance(value, str) else json.dumps(value, ensure_ascii=False)}`"
