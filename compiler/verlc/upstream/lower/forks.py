"""How a fork's keys differ from those of the release that it is nearest to."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from verlc.core.trees import key_and_sections
from verlc.upstream.catalog import all_defaults, defaults_by_engine
from verlc.upstream.profiles import Profile, load_profile
from verlc.upstream.profiles.history import releases_with, renames_in
from verlc.upstream.profiles.index import index_of


@cache
def defaults_of(profile: Profile) -> Mapping[str, Any]:
    return all_defaults(defaults_by_engine(profile))


def added_keys(profile: Profile) -> frozenset[str]:
    """The keys that a fork has and its base lacks."""
    return frozenset(defaults_of(profile).keys() - defaults_of(profile.base).keys() if profile.base else ())


@cache
def earlier_names(profile: Profile) -> Mapping[str, str]:
    """The keys of a fork that is older than any profile, each with the name that upstream gave it later."""
    if profile.base is None:
        return {}
    oldest = load_profile(index_of(profile.system).releases[0])
    added = added_keys(profile)
    return {each.old: each.new for each in renames_in(oldest) if each.old in added}


def is_upstreams(key: str, profile: Profile) -> bool:
    """A fork between two releases has keys that its base lacks, and that are upstream's all the same."""
    return bool(releases_with(key, profile.system))


def switches_of(key: str) -> list[str]:
    """The keys that may turn off the feature which a key belongs to, starting with the key itself."""
    return [key, *(f"{section}.{name}" for section in key_and_sections(key) for name in ("enable", "enabled"))]
