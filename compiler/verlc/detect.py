"""Choosing the profile for a launch when the user names none."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from verlc.profiles import Profile, load_profile
from verlc.source import Source

# Names that only one system has at the top of its config.
_MARKS = {
    "verl": re.compile(r"(?:actor_rollout_ref|critic|reward|reward_model|defaults|model_engine|--config-name)\b"),
    "easyr1": re.compile(r"(?:worker|config)\b"),
}


class Choice(NamedTuple):
    profile: Profile
    reason: str


def for_module(module: str) -> Choice | None:
    """The newest profile whose trainer this module is."""
    for system in _MARKS:
        if (profile := load_profile(system)).module == module:
            return Choice(profile, f"the script launches {module}")
    return None


def for_keys(document: Source | None, words: Iterable[str]) -> Choice:
    """The newest profile of the system that a YAML file and overrides are written for."""
    lines = document.text.lstrip("\ufeff").splitlines() if document else []
    starts = [*(line.lstrip("\"'{") for line in lines), *(word.lstrip("+~") for word in words)]
    marks = {system: [match[0] for match in map(mark.match, starts) if match] for system, mark in _MARKS.items()}
    system = max(marks, key=lambda name: len(marks[name]))
    reason = f"only {system} has `{marks[system][0]}`" if marks[system] else "nothing points to another system"
    return Choice(load_profile(system), reason)
