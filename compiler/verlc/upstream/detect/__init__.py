"""Choosing the profile for a launch, from the firmest evidence at hand."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from verlc.core.errors import InputError, SettingsError
from verlc.core.source import Source
from verlc.frontend.launch import Launch
from verlc.frontend.project import Project, shown
from verlc.frontend.settings import settings_for
from verlc.upstream.detect.choice import Choice
from verlc.upstream.profiles import load_profile, profile_ids
from verlc.upstream.profiles.release import System

__all__ = ["Choice", "detect", "from_comment", "named_choice", "system_of_keys"]

PROFILE_COMMENT = r"(?m)^\ufeff?[ \t]*#[ \t]*verlc[ \t]*:[ \t]*profile[ \t]*[=: ][ \t]*[\"']?([^\s\"']+)"
# Names that only one system has at the top of its config.
_MARKS: dict[System, str] = {
    "verl": r"(?:actor_rollout_ref|critic|reward|reward_model|defaults|model_engine|--config-name)\b",
    "easyr1": r"(?:worker|config)\b|\s*(?:data\.)?(?:rollout_batch_size|format_prompt)\b",
}


def named_choice(name: str, reason: str) -> Choice:
    """A profile's id or path. A checkout may have code of its own even where its profile is a bundled one."""
    profile = load_profile(name)
    if name in (*profile_ids(), *_MARKS):
        return Choice(profile, reason)
    from verlc.upstream.profiles.forks import tree_at

    return Choice(profile, reason, checkout=tree_at(Path(name)))


def from_comment(source: Source | None) -> Choice | None:
    """`# verlc: profile=ID` on a line of its own."""
    found = re.search(PROFILE_COMMENT, source.text) if source and "verlc" in source.text else None
    if source is None or found is None:
        return None
    place = f"{source.name}:{source.text.count(chr(10), 0, found.start()) + 1}"
    return _named(found[1], Path(source.name).parent, place, f"named in the comment at {place}")


def detect(system: System, launch: Launch, source: Source | None, project: Project) -> Choice:
    """The profile of `system` that the project's settings, source, pins or environment point to, or else a guess."""
    return next(filter(None, _evidence(system, launch, source, project)))


def system_of_keys(document: Source | None, words: list[str]) -> System | None:
    """The system that a YAML file and overrides are written for, if they show it."""
    starts = [*(line.lstrip("\"'{") for line in (document.lines if document else ())), *(w.lstrip("+~") for w in words)]
    counts = {system: sum(bool(re.match(mark, start)) for start in starts) for system, mark in _MARKS.items()}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _evidence(system: System, launch: Launch, source: Source | None, project: Project) -> Iterator[Choice | None]:
    from verlc.upstream.detect import trees

    yield _from_settings(system, project)
    yield trees.vendored(system, launch, project)

    from verlc.upstream.detect import fit, pins

    if pin := pins.find(system, source, project):
        yield fit.within(pin, launch)
    yield trees.installed(system, project)
    if pin := pins.installed(system, trees.site_folders(project)):
        yield fit.within(pin, launch)
    yield fit.best(profile_ids(system), launch)


def _from_settings(system: System, project: Project) -> Choice | None:
    settings = settings_for(project.folders[0])
    if settings.profile is None:
        return None
    try:
        choice = _named(settings.profile, settings.file.parent, shown(settings.file), f"set in {shown(settings.file)}")
    except InputError as error:
        raise SettingsError(error.message, error.remedy) from None
    # A project may hold jobs for both systems, and the setting speaks for one.
    return choice if choice.profile.system == system else None


def _named(name: str, folder: Path, place: str, reason: str) -> Choice:
    """A profile's id, or a path from the folder of the file that names it."""
    is_path = name not in (*profile_ids(), *_MARKS) and os.path.exists(folder / name)
    try:
        return named_choice(str((folder / name).absolute()) if is_path else name, reason)
    except InputError as error:
        raise InputError(f"{place}: {error.message}", error.remedy) from None
