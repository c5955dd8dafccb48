"""The keys that a user's YAML adds. Hydra takes any, so one that was meant as a stock key has no effect."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from verlc.core.diagnostics import Fix, Rule
from verlc.core.source import Position
from verlc.core.suggest import closest, closest_key
from verlc.core.trees import flatten
from verlc.frontend.omegaconf.interpolate import KeyPath, dotted
from verlc.frontend.omegaconf.tree import raw_at
from verlc.upstream.compose.project_code import is_named_nearby
from verlc.upstream.compose.state import ComposeState
from verlc.upstream.profiles.history import explain_absence
from verlc.upstream.verl.compose.stock import Stock
from verlc.upstream.verl.compose.unknown_keys import engines_with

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


def check_added_keys(state: ComposeState, stock: Stock, added: Mapping[KeyPath, Position | None]) -> None:
    """One warning for each added section at most."""
    known, reported = list(flatten(stock.resolved)), set()
    for path, position in list(added.items())[:_MOST_KEYS]:
        key, start = dotted(path), _new_part(stock.resolved, path)
        if start is None or start in reported or (position and is_named_nearby(Path(position.file), str(start[-1]))):
            continue
        message = f"{state.release} has no key `{key}`"
        absence = None if engines_with(state, path) else explain_absence(key, state.profile)
        # Releases often read a key before their YAML lists it, so a script's config is warned of renames only.
        if absence and (absence.twin or state.launch.document):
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
