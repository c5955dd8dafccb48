"""The old keys that some of a release's entry points move at start-up. This module does not need pydantic."""

from collections.abc import Mapping

from verlc.upstream.profiles import Profile


def moved_keys(profile: Profile) -> Mapping[str, str]:
    """Each old key or section, with the new one that it replaces. Empty for a release that has only the old ones."""
    moves: Mapping[str, str] = profile.overlay("keys").get("moves", {})
    return moves


def trainer_moves_keys(profile: Profile) -> bool:
    """Whether the main trainer moves them. If not, it ignores the old keys."""
    return bool(moved_keys(profile) and profile.overlay("keys")["entries"]["trainer"].get("moves_keys"))
