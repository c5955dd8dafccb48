"""What only verl can say of an unknown key: that another engine has it, or that it needs Hydra's `+`."""

from collections.abc import Mapping
from typing import Any

from verlc.core.diagnostics import Fix
from verlc.core.source import Position
from verlc.frontend.omegaconf.interpolate import KeyPath, dotted
from verlc.frontend.omegaconf.tree import raw_at
from verlc.upstream.compose.advice import nearest_section, report_unknown_key
from verlc.upstream.compose.state import UNKNOWN_KEY, ComposeState
from verlc.upstream.verl.compose.engines import TrainingEngine, best_engine, engines, stock_for_engine


def report_refused_key(state: ComposeState, path: KeyPath, position: Position) -> None:
    key = dotted(path)
    with_plus = Fix("rename", key, f"+{key}", safe=True)
    if having := engines_with(state, path):
        message, remedy = _other_engine(state, key, having)
        state.report(UNKNOWN_KEY, position, message, [key], remedy)
    elif _dataclass_has(state, path):
        message = f"`{key}` is not in the default YAML, so Hydra refuses to set it"
        remedy = f"the section's dataclass does take it: write `+{key}=...`"
        state.report(UNKNOWN_KEY, position, message, [key], remedy, with_plus)
    else:
        owner, is_stock = state.release, bool(_engines_having(state, path))
        if state.primary and (state.role != "trainer" or is_stock):
            owner = f"the config `{state.primary}`" + ("" if state.entry.files else f" of {state.release}")
        advice = _plus_advice(state, path)
        report_unknown_key(state, path, position, owner, is_stock=is_stock, last_advice=advice, open_map_fix=with_plus)


def _plus_advice(state: ComposeState, path: KeyPath) -> str | None:
    key, (name, section) = dotted(path), nearest_section(state, path)
    if section in ({}, None) or "kwargs." in f"{name}.":
        return f"keys of `{name}` are added with a plus: write `+{key}=...`"
    if isinstance(section, dict):
        return f"remove it; only if your own code reads it, add it with `+{key}=...`"
    if isinstance(section, str) and "${" in section:
        return f"`{name}` is an interpolation; set the key in the section that it follows"
    return None


def engines_with(state: ComposeState, path: KeyPath) -> list[TrainingEngine]:
    """The engines, other than the one in use, whose defaults have this key."""
    having = _engines_having(state, path)
    return [] if not having or best_engine(state.profile, state.tree) in having else having


def _engines_having(state: ComposeState, path: KeyPath) -> list[TrainingEngine]:
    candidates = engines(state.profile) if state.role != "other" else []
    return [engine for engine in candidates if stock_for_engine(state.profile, engine).has(path)]


def _other_engine(state: ComposeState, key: str, having: list[TrainingEngine]) -> tuple[str, str]:
    current = best_engine(state.profile, state.tree)
    engine = next((engine for engine in having if engine.name in key.split(".")), having[0])
    switch = f"pass `{' '.join(engine.words_from(current))}`"
    if engine.primary == current.primary:
        difference = f"`{engine.group}={engine.name}`, and this launch has `{current.group}={current.name}`"
    else:
        difference = f"the config `{engine.primary}`, and this launch builds on `{current.primary}`"
        if state.primary != current.primary:
            switch = f"name a config that builds on `{engine.primary}` with `--config-name`"
    return f"`{key}` belongs to {difference}", f"{switch}, or use the keys of the engine in use"


def _dataclass_has(state: ComposeState, path: KeyPath) -> bool:
    """Whether the nearest `_target_` above the key leads, field by field, to a field of that name."""
    facts = state.profile.facts("dataclasses")
    for depth in range(len(path) - 1, 0, -1):
        target = raw_at(state.tree, (*path[:depth], "_target_"))
        if isinstance(target, str):
            field: Mapping[str, Any] | None = {"class": facts["aliases"].get(target, target)}
            for name in path[depth:]:
                field = field and facts["classes"].get(field.get("class"), {}).get("fields", {}).get(name)
            return bool(field and field.get("init", True))
    return False
