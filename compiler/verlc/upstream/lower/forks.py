"""How a fork's keys differ from those of the release that it is nearest to."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from verlc.upstream.catalog import all_defaults, defaults_by_engine
from verlc.upstream.profiles import Profile


@cache
def defaults_of(profile: Profile) -> Mapping[str, Any]:
    return all_defaults(defaults_by_engine(profile))


def added_keys(profile: Profile) -> frozenset[str]:
    """The keys that a fork has and its base lacks."""
    return frozenset(defaults_of(profile).keys() - defaults_of(profile.base).keys() if profile.base else ())
