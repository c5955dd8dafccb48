"""Configs as nested maps, and the same by dotted key."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

MISSING = "???"
"""OmegaConf's mark for a value that must still be set."""
ABSENT: Any = object()
"""What a look-up gives for a key that is not there, since None is a value."""


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """A nested map by dotted key. Lists and empty maps are leaves."""
    leaves: dict[str, Any] = {}
    _gather(tree, prefix, leaves)
    return leaves


def _gather(tree: Mapping[Any, Any], prefix: str, leaves: dict[str, Any]) -> None:
    for name, value in tree.items():
        if type(value) is dict and value:
            _gather(value, f"{prefix}{name}.", leaves)
        else:
            leaves[f"{prefix}{name}"] = value


def nest(values: Mapping[str, Any]) -> dict[str, Any]:
    """The opposite of `flatten`."""
    tree: dict[str, Any] = {}
    for key, value in values.items():
        set_at(tree, key, dict(value) if isinstance(value, dict) else value)
    return tree


def value_at(tree: Mapping[Any, Any], key: str, default: Any = ABSENT) -> Any:
    """The leaf or the whole section at a dotted key."""
    node: Any = tree
    for name in key.split("."):
        if not (type(node) is dict or isinstance(node, Mapping)) or name not in node:
            return default
        node = node[name]
    return node


def set_at(tree: dict[Any, Any], key: str, value: Any) -> None:
    """Set a dotted key in place. A section on the way that is absent, or is no map, becomes a new map."""
    *sections, name = key.split(".")
    for section in sections:
        if not isinstance(tree.get(section), dict):
            tree[section] = {}
        tree = tree[section]
    tree[name] = value


def is_under(key: str, *sections: str) -> bool:
    """Whether the key is one of the sections, or lies inside one."""
    for section in sections:  # noqa: SIM110 (a generator would triple the time of this frequent call)
        if key.startswith(section) and key[len(section) : len(section) + 1] in ("", "."):
            return True
    return False


def key_and_sections(key: str) -> Iterator[str]:
    """`a.b.c`, `a.b`, `a`."""
    while key:
        yield key
        key = key.rpartition(".")[0]


def moved_key(key: str, old: str, new: str) -> str | None:
    """The key's name once `old` is called `new`; None unless the key is `old` or lies inside it."""
    return new + key[len(old) :] if is_under(key, old) else None


def map_text(value: Any, change: Callable[[str], Any]) -> Any:
    """A copy with `change` applied to each string, in lists and among a map's values too."""
    if isinstance(value, dict):
        return {key: map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
