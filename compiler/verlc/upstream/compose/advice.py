"""Why a key is unknown, and what to do about it. Loaded only when there is such a key."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from verlc.core.diagnostics import Fix
from verlc.core.source import Position
from verlc.core.suggest import closest_key
from verlc.core.trees import flatten
from verlc.frontend.omegaconf.interpolate import ABSENT, KeyPath, dotted
from verlc.frontend.omegaconf.structured import Schema
from verlc.frontend.omegaconf.tree import raw_at
from verlc.upstream.compose.draft import UNKNOWN_KEY, Draft
from verlc.upstream.profiles import load_profile
from verlc.upstream.verl.compose.engines import Engine, best_engine, engines, stock_for_engine


def engines_with(draft: Draft, path: KeyPath) -> list[Engine]:
    """The engines, other than the one in use, whose defaults have this key."""
    having = _engines_having(draft, path)
    return [] if not having or best_engine(draft.profile, draft.tree) in having else having


def absence_of(draft: Draft, key: str) -> tuple[str, str | None] | None:
    """What other releases say of a key that the trainer lacks in this one, and the key that does its job here."""
    from verlc.upstream.profiles.history import explain_absence

    absence = explain_absence(key, draft.profile)
    return (f"it was {absence.sentence}", absence.twin) if absence else None


def report_unknown_key(draft: Draft, path: KeyPath, position: Position | None) -> None:
    key = dotted(path)
    message, remedy, fix = f"{_owner(draft, path)} has no key `{key}`", None, None
    is_foreign = draft.role != "other" and not _engines_having(draft, path)
    if having := engines_with(draft, path):
        message, remedy = _other_engine(draft, key, having)
    elif draft.profile.system == "verl" and _dataclass_has(draft, path):
        message = f"`{key}` is not in the default YAML, so Hydra refuses to set it"
        remedy = f"the section's dataclass does take it: write `+{key}=...`"
        fix = Fix("rename", key, f"+{key}", safe=True)
    elif is_foreign and (absence := absence_of(draft, key)):
        remedy, twin = absence
        fix = _fix_to(draft, key, twin, safe=True) if twin else Fix("remove", key)
    elif is_foreign and (other := _other_system_with(draft, path)):
        message = f"`{key}` is a key of {other}, not of {draft.release}"
        guess = _counterpart(draft, key)
        remedy = f"did you mean `{guess}`?" if guess else "remove it, or find the setting under this system's own name"
        fix = _fix_to(draft, key, guess)
    elif _in_open_map(draft.tree, path):
        remedy = _last_resort(draft, path)
        fix = Fix("rename", key, f"+{key}", safe=True) if draft.profile.system == "verl" else None
    else:
        guess = draft.closest_key(key)
        remedy = f"did you mean `{guess}`?" if guess else _last_resort(draft, path)
        fix = _fix_to(draft, key, guess)
    draft.report(UNKNOWN_KEY, position, message, [key], remedy, fix)


def _fix_to(draft: Draft, key: str, meant: str | None, safe: bool = False) -> Fix | None:
    """The key that was likely meant is in doubt too, since the user believes it set."""
    if meant is None:
        return None
    draft.doubtful.add(meant)
    return Fix("rename", key, meant, safe) if raw_at(draft.tree, meant.split(".")) is not ABSENT else None


def _engines_having(draft: Draft, path: KeyPath) -> list[Engine]:
    candidates = engines(draft.profile) if draft.profile.system == "verl" and draft.role != "other" else []
    return [engine for engine in candidates if stock_for_engine(draft.profile, engine).has(path)]


def _owner(draft: Draft, path: KeyPath) -> str:
    """What lacks the key: the release, or only the config that this launch starts from."""
    if draft.entry.classes:
        return f"`{draft.entry.classes['root'].rpartition('.')[2]}`"
    if draft.primary and (draft.role != "trainer" or _engines_having(draft, path)):
        return f"the config `{draft.primary}`" + ("" if draft.entry.files else f" of {draft.release}")
    return draft.release


def _other_engine(draft: Draft, key: str, having: list[Engine]) -> tuple[str, str]:
    current = best_engine(draft.profile, draft.tree)
    engine = next((engine for engine in having if engine.name in key.split(".")), having[0])
    switch = f"pass `{' '.join(engine.words_from(current))}`"
    if engine.primary == current.primary:
        difference = f"`{engine.group}={engine.name}`, and this launch has `{current.group}={current.name}`"
    else:
        difference = f"the config `{engine.primary}`, and this launch builds on `{current.primary}`"
        if draft.primary != current.primary:
            switch = f"name a config that builds on `{engine.primary}` with `--config-name`"
    return f"`{key}` belongs to {difference}", f"{switch}, or use the keys of the engine in use"


def _dataclass_has(draft: Draft, path: KeyPath) -> bool:
    """Whether the nearest `_target_` above the key leads, field by field, to a field of that name."""
    facts = draft.profile.facts("dataclasses")
    for depth in range(len(path) - 1, 0, -1):
        target = raw_at(draft.tree, (*path[:depth], "_target_"))
        if isinstance(target, str):
            field: Mapping[str, Any] | None = {"class": facts["aliases"].get(target, target)}
            for name in path[depth:]:
                field = field and facts["classes"].get(field.get("class"), {}).get("fields", {}).get(name)
            return bool(field and field.get("init", True))
    return False


def _other_system_with(draft: Draft, path: KeyPath) -> str | None:
    if draft.profile.system == "verl":
        return (
            "EasyR1"
            if raw_at(Schema(load_profile("easyr1").facts("dataclasses")).defaults(), path) is not ABSENT
            else None
        )
    verl = load_profile("verl")
    return "verl" if stock_for_engine(verl, engines(verl)[0]).has(path) else None


def _counterpart(draft: Draft, key: str) -> str | None:
    """This system's name for the other's key. Similar spelling misleads here, so only a namesake is guessed."""
    to_verl = load_profile("easyr1").overlay("compose")["verl_names"]
    names = to_verl if draft.profile.system == "verl" else {verl: easyr1 for easyr1, verl in to_verl.items()}
    namesakes = [known for known in flatten(draft.tree) if known.rpartition(".")[2] == key.rpartition(".")[2]]
    guess = names.get(key) or closest_key(key, namesakes)
    return guess if guess and raw_at(draft.tree, guess.split(".")) is not ABSENT else None


def _in_open_map(tree: dict[Any, Any], path: KeyPath) -> bool:
    """Whether the key lies in a map that upstream leaves empty for users to fill."""
    return any(raw_at(tree, path[:depth]) == {} for depth in range(1, len(path)))


def _last_resort(draft: Draft, path: KeyPath) -> str:
    key = dotted(path)
    depth = next(depth for depth in range(len(path) - 1, -1, -1) if raw_at(draft.tree, path[:depth]) is not ABSENT)
    section, name = raw_at(draft.tree, path[:depth]), dotted(path[:depth])
    if draft.profile.system == "verl":
        if section in ({}, None) or any(str(part).endswith("kwargs") for part in path[:depth]):
            return f"keys of `{name}` are added with a plus: write `+{key}=...`"
        if isinstance(section, dict):
            return f"remove it; only if your own code reads it, add it with `+{key}=...`"
        if isinstance(section, str) and "${" in section:
            return f"`{name}` is an interpolation; set the key in the section that it follows"
    if not isinstance(section, dict):
        return f"`{name}` is a single value, with no keys under it"
    names = ", ".join(f"`{other}`" for other in section)
    return f"`{name}` has {names}" if name and len(section) <= 10 else "remove it"
