"""The old keys that some of a release's entry points move at start-up. This module does not need pydantic."""

from collections.abc import Iterator, Mapping
from typing import Any

from verlc.core.trees import flatten, value_at
from verlc.upstream.profiles import Profile


def moved_keys(profile: Profile) -> Mapping[str, str]:
    """Each old key or section, with the new one that it replaces. Empty for a release that has only the old ones."""
    moves: Mapping[str, str] = profile.overlay("keys").get("moves", {})
    return moves


def moves_in(tree: Mapping[str, Any], profile: Profile) -> Iterator[tuple[str, str]]:
    """The old keys and sections that hold anything but null, each with the new one that it replaces."""
    for old, new in moved_keys(profile).items():
        value = value_at(tree, old, None)
        if old in profile.overlay("keys").get("moved_key_by_key", ()):
            items = value.items() if isinstance(value, Mapping) else ()
            yield from ((f"{old}.{name}", f"{new}.{name}") for name, item in items if item is not None)
        elif any(leaf is not None for leaf in flatten({old: value}).values()):
            yield old, new


def trainer_moves_keys(profile: Profile) -> bool:
    """Whether the main trainer moves them. If not, it ignores the old keys."""
    return bool(moved_keys(profile) and profile.overlay("keys")["entries"]["trainer"].get("moves_keys"))
