"""All that is known about one key."""

from dataclasses import dataclass
from typing import Any, Literal

from verlc.core.errors import InputError
from verlc.core.trees import key_and_sections
from verlc.tools.explain.glossary import GlossaryEntry, pair_for
from verlc.tools.explain.history import KeyChange, changes_in, entry_under_any_name, lifetime_of, names_in
from verlc.tools.explain.stock import Caveat, StockKey, find_key, has_key, is_field, trainer_configs
from verlc.upstream.profiles import Profile, newest_profiles
from verlc.upstream.profiles.history import explain_absence


@dataclass(frozen=True)
class KeyWithDefault:
    key: str
    in_defaults: bool
    default: Any
    follows: list[str]
    """The keys that the default is copied from."""


@dataclass(frozen=True)
class OtherSystem:
    profile: str
    keys: list[KeyWithDefault]
    trap: str | None
    """How the meaning differs."""


@dataclass(frozen=True)
class KeyExplanation(KeyWithDefault):
    kind: Literal["key"]
    profile: str
    meaning: str | None
    unit: str | None
    absence: str | None
    """What became of a key that the defaults lack, or how to set it."""
    choices: list[Any]
    only_for: list[str]
    """The entry point or the engines that have the key. Empty if the trainer always has it."""
    caveat: Caveat | None
    releases: list[str]
    """Those that have the setting, under any name."""
    history: list[KeyChange]
    twin: OtherSystem | None
    """The same setting in the other system."""
    other_matches: list[str]
    """Other keys that end in the same text."""


def explain_key(key: str, profile: Profile, others: list[str]) -> KeyExplanation:
    stock, lifetime = find_key(key, profile), lifetime_of(key, profile.system)
    entry = entry_under_any_name(key, profile.system)
    if stock and stock.is_section and not entry:
        raise InputError(f"`{key}` is a section", f"`verlc profiles show {profile.id} {key}.` lists its keys")
    return KeyExplanation(
        *_default(key, stock),
        kind="key",
        profile=profile.id,
        meaning=entry.meaning if entry else None,
        unit=entry.unit if entry else None,
        absence=None if stock else _absence(key, profile, entry),
        choices=stock.choices if stock else [],
        only_for=_only_for(stock) if stock else [],
        caveat=stock.caveat if stock else None,
        releases=[release for release, found in lifetime.items() if found],
        history=changes_in(lifetime),
        twin=_twin({key, *names_in(lifetime)}, profile),
        other_matches=others,
    )


def _default(key: str, stock: StockKey | None) -> tuple[str, bool, Any, list[str]]:
    if stock is None:
        return key, False, None, []
    default = stock.default
    if isinstance(default, dict):
        default = {name: value for name, value in default.items() if name != "_target_"}
    return key, True, default, stock.follows


def _absence(key: str, profile: Profile, entry: GlossaryEntry | None) -> str | None:
    if absence := explain_absence(key, profile):
        return f"it was {absence.sentence}"
    if not profile.uses_hydra:
        return None
    is_in_map = entry and any(entry.covers(outer) and find_key(outer, profile) for outer in key_and_sections(key))
    return "add it with `+`" if is_in_map or is_field(key, profile) else "`verlc lint` tells whether a job may set it"


def _only_for(stock: StockKey) -> list[str]:
    profile, module = stock.config.profile, stock.config.launch.module
    if module != profile.module:
        return [module]
    has_it = {engine: has_key(config, stock.key) for engine, config in trainer_configs(profile)}
    return [] if all(has_it.values()) else [engine for engine in has_it if has_it[engine]]


def _twin(names: set[str], profile: Profile) -> OtherSystem | None:
    if not (pair := pair_for(names, profile.system)):
        return None
    other = next(other for other in newest_profiles() if other.system != profile.system)
    return OtherSystem(other.id, [KeyWithDefault(*_default(key, find_key(key, other))) for key in pair.keys], pair.trap)
