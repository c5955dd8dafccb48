"""What became of a key from one release to the next."""

from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from verlc.core.suggest import closest_key
from verlc.core.trees import is_under, moved_key
from verlc.upstream.moved_keys import moved_keys
from verlc.upstream.profiles.index import Index, index_of
from verlc.upstream.profiles.inherit import alternatives
from verlc.upstream.profiles.profile import Profile, bundled_profile, newest_profiles, profile_ids


class Absence(NamedTuple):
    sentence: str
    """Such as "renamed to `x` in verl-0.7.1" or "removed in verl-0.8.0"."""
    twin: str | None
    """The same setting's key in the profile that was asked about."""


class KeyRename(NamedTuple):
    old: str
    new: str
    release: str


def releases_with(key: str, system: str) -> list[str]:
    """The profiles whose trainer has this key or section under some engine, newest first."""
    index = index_of(system)
    return [name for name in profile_ids(system) if index.has(key, index.releases.index(name))]


def explain_absence(key: str, profile: Profile) -> Absence | None:
    """Why the profile lacks a key, if another release has it. A fork is answered for as its base."""
    index = index_of(profile.system)
    here = index.releases.index((profile.base or profile).id)
    if index.has(key, here) or index.in_open_map(key, here):
        return None
    answers = [found for found in (_since(index, key, here), _until(index, key, here)) if found]
    return max(answers, key=lambda found: found.twin is not None, default=None)


def other_system_with(key: str, profile: Profile) -> Profile | None:
    """The newest release of another system, if that has the key."""
    others = (other for other in newest_profiles() if other.system != profile.system)
    return next((other for other in others if index_of(other.system).has(key, -1)), None)


def counterpart(key: str, other: Profile, profile: Profile, known_keys: Collection[str]) -> str | None:
    """The profile's name for a key of `other`. Spelling misleads here, so a guess must have the same last name."""
    from verlc.upstream.key_table import matching_keys  # It loads pydantic.

    names = matching_keys(other, profile) | other.release.get("counterparts", {})
    names |= {theirs: own for own, theirs in profile.release.get("counterparts", {}).items()}
    same_name = (known for known in known_keys if known.rpartition(".")[2] == key.rpartition(".")[2])
    return names[key] if names.get(key) in known_keys else closest_key(key, same_name)


@cache
def renames_in(profile: Profile) -> list[KeyRename]:
    """The keys that this release renamed. The oldest profile lists those of earlier releases too."""
    changes, moved_before = profile.release.get("changes", {}), moved_keys(profile.previous or profile)
    moves = {old: new for old, new in moved_keys(profile).items() if old not in moved_before}
    renamed = {release: each.get("renamed", {}) for release, each in changes.get("earlier", {}).items()}
    renamed[profile.id] = renamed.get(profile.id, changes.get("renamed", {})) | moves
    return [KeyRename(old, new, release) for release, pairs in renamed.items() for old, new in pairs.items()]


def _renames(index: Index, release: int) -> list[KeyRename]:
    return renames_in(bundled_profile(index.releases[release]))


def _since(index: Index, key: str, here: int) -> Absence | None:
    """Follow a key forward, from the last release that had it."""
    last = max((release for release in range(here) if index.has(key, release)), default=-1)
    if last < 0:
        for name, changes in bundled_profile(index.releases[0]).release["changes"]["earlier"].items():
            if is_under(key, *alternatives(*changes.get("removed", ()))):
                return Absence(f"removed in {name}", None)
        if not any(moved_key(key, rename.old, rename.new) for rename in _renames(index, 0)):
            return None
    renamed_in = None
    for release in range(last + 1, here + 1):
        if index.has(key, release):
            continue
        # Upstream may keep the old name for some releases beside the new one.
        renames = (rename for earlier in range(release, -1, -1) for rename in _renames(index, earlier))
        moves = ((moved_key(key, rename.old, rename.new), rename.release) for rename in renames)
        move = next(((new, name) for new, name in moves if new and index.has(new, release)), None)
        if move is None:
            return Absence(f"removed in {index.releases[release]}", None) if last >= 0 or renamed_in else None
        key, renamed_in = move
    return Absence(f"renamed to `{key}` in {renamed_in}", key)


def _until(index: Index, key: str, here: int) -> Absence | None:
    """Follow a key back, from the first later release that has it."""
    first = next((release for release in range(here + 1, len(index.releases)) if index.has(key, release)), None)
    if first is None:
        return None
    added = f"added in {index.releases[first]}"
    for release in range(first, here, -1):
        if not index.has(key, release - 1):
            olds = (moved_key(key, rename.new, rename.old) for rename in _renames(index, release))
            old = next((old for old in olds if old and index.has(old, release - 1)), None)
            if old is None:
                return Absence(added, None)
            key = old
    return Absence(f"{added}; here it is `{key}`", key)
