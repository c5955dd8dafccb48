"""What only verl can say of an unknown key, in an override, in a user's YAML or among Hydra's own settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from verlc.core.diagnostics import Fix, Rule
from verlc.core.source import Position
from verlc.core.suggest import closest, closest_key
from verlc.core.trees import flatten
from verlc.frontend.omegaconf.interpolate import KeyPath, dotted
from verlc.frontend.omegaconf.tree import raw_at
from verlc.upstream.compose.advice import nearest_section, report_unknown_key
from verlc.upstream.compose.project_code import is_named_nearby
from verlc.upstream.compose.state import UNKNOWN_KEY, ComposeState
from verlc.upstream.compose.words import ParsedWord
from verlc.upstream.profiles.history import explain_absence
from verlc.upstream.verl.compose.engines import Stock, TrainingEngine, best_engine, engines, stock_for_engine

MISSPELT_FILE_KEY = Rule(
    "misspelt-file-key",
    "warning",
    """A YAML file adds a key that is nearly a stock key.

    Hydra checks the keys of overrides, but lets a YAML file add any key. This one is nearly a stock key, so it is
    most likely a typo: the job runs, and the setting that you meant stays at its default.""",
)
FOREIGN_FILE_KEY = Rule(
    "foreign-file-key",
    "warning",
    """A YAML file adds a key that belongs to another release.

    Hydra lets a YAML file add any key. This one belongs to another release of verl, so here it is a new key that the
    trainer does not read, and the setting stays at its default.""",
)

_MOST_KEYS = 200
# None stands for a value, or for a section whose keys depend on Hydra's plugins and logging configs.
_HYDRA_KEYS: dict[str, Any] = {
    "run": {"dir": None},
    "sweep": {"dir": None, "subdir": None},
    "job": dict.fromkeys(
        ("name", "chdir", "override_dirname", "id", "num", "config_name", "env_set", "env_copy", "config")
    ),
    **dict.fromkeys(("mode", "searchpath", "output_subdir", "verbose", "overrides", "runtime", "callbacks", "env")),
    **dict.fromkeys(("launcher", "sweeper", "help", "hydra_help", "hydra_logging", "job_logging")),
}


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


def check_added_keys(state: ComposeState, stock: Stock, added: Mapping[KeyPath, Position | None]) -> None:
    """Hydra lets a YAML file add any key, even a misspelt one. Each added section gets one warning at most."""
    known, reported = list(flatten(stock.resolved)), set()
    for path, position in list(added.items())[:_MOST_KEYS]:
        key, start = dotted(path), _new_part(stock.resolved, path)
        if start is None or start in reported or (position and is_named_nearby(Path(position.file), str(start[-1]))):
            continue
        if start == path and len(path) > 1 and path[-1] in state.profile.reads.get(str(path[-2]), ()):
            continue  # The code reads it, though the defaults do not list it.
        message = f"{state.release} has no key `{key}`"
        absence = None if engines_with(state, path) else explain_absence(key, state.profile)
        # Releases often read a key before their YAML lists it, so a script's config is warned of renames only.
        if absence and (absence.twin or state.launch.document):
            if not raw_at(state.tree, path) and not (
                absence.twin and raw_at(state.tree, tuple(absence.twin.split(".")))
            ):
                continue  # It is off, and so is what replaced it.
            rule, remedy, twin = FOREIGN_FILE_KEY, f"it was {absence.sentence}", absence.twin
            message += ", so this line adds a new one"
        elif (twin := closest_key(key, known)) and _is_respelling(path, start, twin):
            rule, remedy = MISSPELT_FILE_KEY, f"did you mean `{twin}`?"
            message += ", so this line adds one that nothing reads"
        else:
            continue
        state.report(rule, position, message, [key], remedy, Fix("rename", key, twin) if twin else None)
        state.doubtful.update([twin] if twin else [])
        reported.add(start)


def _is_respelling(path: KeyPath, start: KeyPath, twin: str) -> bool:
    """A section under a name of the user's own, such as a second teacher, is no typo for a stock section."""
    names = twin.split(".")
    if len(names) != len(path) or path[-1] == "_target_":
        return False
    return start == path or closest(str(start[-1]), [names[len(start) - 1]]) is not None


def _new_part(stock: dict[Any, Any], path: KeyPath) -> KeyPath | None:
    """The path up to its first new name, unless a dataclass will judge that name or the map is one to fill."""
    depth = next(depth for depth in range(len(path) - 1, -1, -1) if isinstance(raw_at(stock, path[:depth]), dict))
    section = raw_at(stock, path[:depth])
    return None if not section or "_target_" in section or path[depth] in section else path[: depth + 1]


def is_hydra_word(parsed: ParsedWord) -> bool:
    return parsed.override.key.startswith(("hydra.", "hydra/")) or parsed.override.key == "hydra"


def check_hydra_word(state: ComposeState, parsed: ParsedWord) -> None:
    if parsed.override.action != "set":
        return
    key, section = parsed.override.key, _HYDRA_KEYS
    names = key.split(".")
    for depth, name in enumerate(names[1:], 1):
        if name not in section:
            guess = closest(name, section)
            remedy = f"did you mean `{'.'.join([*names[:depth], guess])}`?" if guess else None
            state.report(UNKNOWN_KEY, state.at_key(parsed.word), f"Hydra has no setting `{key}`", [key], remedy)
        if not (section := section.get(name, {})):
            return
