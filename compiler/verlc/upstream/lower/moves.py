"""Moving old keys to their new places, as some entry points do when they start."""

from dataclasses import replace
from typing import NamedTuple

from verlc.core.trees import is_under, nest
from verlc.upstream.config import Config, Origin, Setting
from verlc.upstream.lower.forks import earlier_names
from verlc.upstream.moved_keys import moves_in


class MovedConfig(NamedTuple):
    config: Config
    """As the trainer sees it after the move."""
    written_as: dict[str, str]
    """The old key of each new one that it filled."""
    overwritten: list[tuple[Setting, str]]
    """Each setting that has no effect, and the old key or section that took its place."""


def move_keys(config: Config, at_start_up: bool = True) -> MovedConfig:
    """An old fork's keys always get the names of its base. `at_start_up` says whether the entry point moves any."""
    moves = [(old, new) for old, new in earlier_names(config.profile).items() if old in config.values]
    moves = [(old, new) for old, new in moves if new not in config.values]
    moves += moves_in(config.tree, config.profile) if at_start_up else ()
    if not moves:
        return MovedConfig(config, {}, [])
    values, origins, written_as, replaced = dict(config.values), dict(config.origins), {}, {}
    for old, new in moves:
        leaves = [key for key in config.values if is_under(key, old)]
        for key in [key for key in values if is_under(key, new)]:
            del values[key]
            replaced[key] = old
        for key in leaves:
            moved = new + key.removeprefix(old)
            values[moved], origins[moved] = values.pop(key), origins.pop(key, Origin("default"))
            written_as[moved] = key
    new_keys = {old: new for new, old in written_as.items()}
    kept = (setting for setting in config.settings if setting.key not in replaced)
    settings = tuple(setting._replace(key=new_keys.get(setting.key, setting.key)) for setting in kept)
    overwritten = {s.key: (s, replaced[s.key]) for s in config.settings if s.key in replaced}
    after = replace(config, tree=nest(values), values=values, origins=origins, settings=settings)
    return MovedConfig(after, written_as, list(overwritten.values()))
