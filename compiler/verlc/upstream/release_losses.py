"""Which of a recipe's policy losses a release has, and their known bugs. This module does not need pydantic."""

from collections.abc import Collection

from verlc.recipe.losses import WRITTEN_AS
from verlc.upstream.profiles import Profile


def has_loss(profile: Profile, policy: str) -> bool:
    return not {policy, WRITTEN_AS.get(policy)}.isdisjoint(profile.overlay("keys")["choices"]["policy"].values())


def known_bugs(profile: Profile, parts: Collection[str]) -> list[str]:
    """`parts` are the job's `loss.policy`, and `critic` if it has one."""
    bugs = profile.overlay("keys")["bugs"].values()
    return [bug["says"] for bug in bugs if not set(parts).isdisjoint(bug["in"])]
