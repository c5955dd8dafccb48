"""The keys that some releases move elsewhere when they start."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from verlc.upstream.config import Config, Origin, Setting


class Moved(NamedTuple):
    config: Config
    """As the trainer sees it after the move."""
    written_as: dict[str, str]
    """The old key of each new one that it filled."""
    overwritten: list[tuple[Setting, str]]
    """What the user set in vain, and the old key or section that took its place."""


def move_keys(config: Config, moves: Mapping[str, str]) -> Moved:
    """Each old key or section that holds anything but null replaces the new one, whole."""
    values, origins, written_as, replaced = dict(config.values), dict(config.origins), {}, {}
    for old, new in moves.items():
        leaves = list(_under(config.values, old))
        if all(config.values[key] is None for key in leaves):
            continue
        for key in list(_under(values, new)):
            del values[key]
            replaced[key] = old
        for key in leaves:
            moved = new + key.removeprefix(old)
            values[moved], origins[moved] = values.pop(key), origins.pop(key, Origin("default"))
            written_as[moved] = key
    if not written_as:
        return Moved(config, {}, [])
    new_keys = {old: new for new, old in written_as.items()}
    kept = (setting for setting in config.settings if setting.key not in replaced)
    settings = tuple(setting._replace(key=new_keys.get(setting.key, setting.key)) for setting in kept)
    overwritten = {s.key: (s, replaced[s.key]) for s in config.settings if s.key in replaced}
    after = replace(config, tree=nest(values), values=values, origins=origins, settings=settings)
    return Moved(after, written_as, list(overwritten.values()))


def nest(values: Mapping[str, Any]) -> dict[str, Any]:
    """The tree of these dotted keys."""
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *sections, name = key.split(".")
        node = tree
        for section in sections:
            if not isinstance(node.get(section), dict):
                node[section] = {}
            node = node[section]
        node[name] = dict(value) if isinstance(value, dict) else value
    return tree


def _under(values: Mapping[str, object], section: str) -> Iterator[str]:
    return (key for key in values if key == section or key.startswith(f"{section}."))
