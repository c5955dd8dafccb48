"""The profile of a `verl` package on disk: a bundled one if it is a stock release, else a fork's."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from verlc.core.caching import per_run
from verlc.core.errors import InputError
from verlc.upstream.profiles.cache import cached_by_content
from verlc.upstream.profiles.profile import Profile, bundled_profile
from verlc.upstream.profiles.tree import NO_TREE_REMEDY, is_tree, tree_at


@per_run
def profile_of_tree(root: Path) -> Profile:
    """The profile for the folder that holds a `verl` package."""
    if not is_tree(root):
        raise InputError(f"{root} holds no `verl` package with a trainer", NO_TREE_REMEDY)

    def read() -> dict[str, Any]:
        # With a warm cache, the extractor and the YAML parser need not load.
        from verlc.upstream.extract.facts import extract
        from verlc.upstream.profiles.nearest import match_release

        return match_release(extract(root))

    root = root.resolve()
    return _profile(cached_by_content(root, read), root)


@per_run
def profile_of_path(path: Path) -> Profile:
    """The profile of a checkout, a wheel or a folder that `profiles extract` wrote."""
    if root := tree_at(path):
        return profile_of_tree(root)
    # A checkout, which is the usual case, needs neither zipfile nor the extractor.
    from verlc.upstream.profiles.archive import read_extraction
    from verlc.upstream.profiles.nearest import edited_functions, match_release

    extraction = read_extraction(path)
    try:
        return _profile({**match_release(extraction), "functions": edited_functions(extraction)}, None)
    except (LookupError, TypeError, AttributeError):
        raise InputError(f"the facts in {path} are malformed", "run `verlc profiles extract` again") from None


def _profile(match: Mapping[str, Any], root: Path | None) -> Profile:
    base = bundled_profile(match["base"])
    if not match["facts"]:
        return base
    last = _last_read(root)
    if last and last[0] == match:
        profile: Profile = last[1]
        return profile
    parts = {f"generated/{name}.json": content for name, content in match["facts"].items()}
    gaps, functions = tuple(match["gaps"]), match.get("functions", {})
    profile = Profile(f"{base.id}+fork", base.folder, parts, base, root, gaps, functions)
    last[:] = match, profile
    return profile


@lru_cache(maxsize=8)
def _last_read(root: Path | None) -> list[Any]:
    """A fork's facts and profile. While they stay the same, later runs keep all that was worked out for it."""
    return []
