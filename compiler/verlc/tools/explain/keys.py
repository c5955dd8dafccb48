"""All that is known about one key, as `verlc explain --json` gives it."""

from __future__ import annotations

from typing import Any

from verlc.core.errors import InputError
from verlc.lint.rules.ignored.written import outwards
from verlc.tools.explain.glossary import Entry, entry_for, pair_for
from verlc.tools.explain.history import changes_in, lifetime_of, names_in
from verlc.tools.explain.lookup import Match
from verlc.tools.explain.stock import StockKey, find_key, has_key, is_field, trainer_configs
from verlc.upstream.profiles import Profile, load_profile
from verlc.upstream.profiles.history import explain_absence


def explain_key(match: Match) -> dict[str, Any]:
    key, profile, others = match
    stock, lifetime = find_key(key, profile), lifetime_of(key, profile.system)
    names = {key, *names_in(lifetime)}
    entry = next(filter(None, (entry_for(name, profile.system) for name in [key, *sorted(names)])), None)
    if stock and stock.is_section and not entry:
        raise InputError(f"`{key}` is a section", f"`verlc profiles show {profile.id} {key}.` lists its keys")
    caveat = stock and stock.caveat
    return {
        "kind": "key",
        "key": key,
        "profile": profile.id,
        "meaning": entry and entry.meaning,
        "unit": entry and entry.unit,
        **_default(stock),
        "absence": None if stock else _absence(key, profile, entry),
        "choices": stock.choices if stock else [],
        "only_for": _only_for(stock) if stock else [],
        "caveat": caveat and caveat._asdict(),
        "releases": [release for release, found in lifetime.items() if found],
        "history": [change._asdict() for change in changes_in(lifetime)],
        "twin": _twin(names, profile),
        "other_matches": others,
    }


def _default(stock: StockKey | None) -> dict[str, Any]:
    if stock is None:
        return {"in_defaults": False, "default": None, "follows": []}
    default = stock.default
    if isinstance(default, dict):
        default = {name: value for name, value in default.items() if name != "_target_"}
    return {"in_defaults": True, "default": default, "follows": stock.follows}


def _absence(key: str, profile: Profile, entry: Entry | None) -> str | None:
    """What became of a key that the defaults lack, or how to set it."""
    if absence := explain_absence(key, profile):
        return f"it was {absence.sentence}"
    if profile.system != "verl":
        return None
    is_in_map = entry and any(entry.covers(outer) and find_key(outer, profile) for outer in outwards(key))
    if is_in_map or is_field(key, profile):
        return "add it with `+`"
    return "`verlc lint` tells whether a job may set it"


def _only_for(stock: StockKey) -> list[str]:
    """The entry point or the engines that have the key, unless the trainer always does."""
    profile, module = stock.config.profile, stock.config.launch.module
    if module != profile.module:
        return [module]
    has_it = {engine: has_key(config, stock.key) for engine, config in trainer_configs(profile)}
    return [] if all(has_it.values()) else [engine for engine in has_it if has_it[engine]]


def _twin(names: set[str], profile: Profile) -> dict[str, Any] | None:
    pair = pair_for(names, profile.system)
    if pair is None:
        return None
    other = load_profile("easyr1" if profile.system == "verl" else "verl")
    keys = [{"key": key, **_default(find_key(key, other))} for key in pair.keys]
    return {"profile": other.id, "keys": keys, "trap": pair.trap}
