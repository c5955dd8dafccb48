"""Upstream's config dataclasses, as a profile describes them."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from verlc.upstream.profiles import Profile


def class_facts(profile: Profile, target: Any) -> Mapping[str, Any]:
    """The `fields` and `bases` of the class that a `_target_` names. Empty if the profile has no such class."""
    facts = profile.facts("dataclasses")
    return facts["classes"].get(facts["aliases"].get(target, target), {}) if isinstance(target, str) else {}


@cache
def class_and_bases(profile: Profile, target: str) -> frozenset[str]:
    """Their names, without the modules."""
    bases = (class_and_bases(profile, base) for base in class_facts(profile, target).get("bases", ()))
    return frozenset([target.rpartition(".")[2]]).union(*bases)
