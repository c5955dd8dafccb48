"""Configs as nested maps, and the same by dotted key."""

from collections.abc import Mapping
from typing import Any

MISSING = "???"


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
