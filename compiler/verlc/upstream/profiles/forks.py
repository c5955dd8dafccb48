"""The profile of a `verl` package on disk: a bundled one if it is a stock release, else a fork's."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from verlc.core.caching import per_run
from verlc.core.errors import InputError
from verlc.upstream.profiles.cache import remembered
from verlc.upstream.profiles.profile import Profile, bundled_profile

NO_TREE_REMEDY = "name the folder that contains the `verl` package, a wheel, or what `verlc profiles extract` wrote"


@per_run
def profile_of_tree(root: Path) -> Profile:
    """The profile for the folder that holds a `verl` package."""
    if not is_tree(root):
        raise InputError(f"{root} holds no `verl` package with a trainer", NO_TREE_REMEDY)

    def read() -> dict[str, Any]:
        from verlc.upstream.extract import extract
        from verlc.upstream.profiles.likeness import place

        return place(extract(root))

    root = root.resolve()
    return _profile(remembered(root, read), root)


@per_run
def profile_of_path(path: Path) -> Profile:
    """The profile of a checkout, a wheel or a folder that `profiles extract` wrote."""
    if root := tree_at(path):
        return profile_of_tree(root)
    from verlc.upstream.profiles.archive import read_extraction
    from verlc.upstream.profiles.likeness import place

    extraction = read_extraction(path)
    try:
        return _profile(place(extraction), None)
    except (LookupError, TypeError, AttributeError):
        raise InputError(f"the facts in {path} are malformed", "run `verlc profiles extract` again") from None


def is_tree(root: Path) -> bool:
    try:
        return (root / "verl" / "trainer").is_dir()
    except OSError:
        return False


def tree_at(path: Path) -> Path | None:
    """The tree that a user means: the folder itself, the checkout in its `verl/`, or the package's parent."""
    places = [path, path / "verl", *([path.resolve().parent] if path.resolve().name == "verl" else [])]
    return next(filter(is_tree, places), None)


def _profile(placed: Mapping[str, Any], root: Path | None) -> Profile:
    base = bundled_profile(placed["base"])
    if not placed["facts"]:
        return base
    last = _last_read(root)
    if last and last[0] == placed:
        profile: Profile = last[1]
        return profile
    parts = {f"generated/{name}.json": content for name, content in placed["facts"].items()}
    changed = frozenset(placed["changed_files"])
    profile = Profile(f"{base.id}+fork", base.folder, parts, base, root, tuple(placed["gaps"]), changed)
    last[:] = placed, profile
    return profile


@lru_cache(maxsize=8)
def _last_read(root: Path | None) -> list[Any]:
    """A fork's facts and profile. While they stay the same, later runs keep all that was worked out for it."""
    return []
