"""Holding one launch against its profile: choosing the profile and the working directory, and composing."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from verlc.core.diagnostics import Diagnostic, Rule, errors_in
from verlc.core.source import Source
from verlc.frontend.launch import Launch, Reading
from verlc.frontend.project import Project, started_from
from verlc.upstream.compose import compose
from verlc.upstream.compose.entries import system_of
from verlc.upstream.config import Config
from verlc.upstream.detect import Choice, detect
from verlc.upstream.detect.trees import UnreadableTreeError, python_path

if TYPE_CHECKING:
    from verlc.upstream.profiles import Profile

WRONG_SYSTEM = Rule(
    "wrong-system",
    "error",
    """The script starts another system's trainer than the chosen profile's.

    verl and EasyR1 both install a package called `verl`, but share no config. This script starts the trainer of one,
    and the profile describes the other. Name one of the right system's profiles, or leave the choice to verlc.""",
)
UNCHECKED_FORK = Rule(
    "unchecked-fork",
    "warning",
    """Some or all of a fork's source cannot be read.

    The project has its own copy of the `verl` package, and verlc could not read all of it. Keys that the unread part
    defines are not known, so the launch is checked in part or not at all. Name a release with `--profile` or a
    comment to check against that instead.""",
)

_ABOUT_A_PATH = ("config-not-found", "config-unseen", "path-dropped")


@dataclass(eq=False, repr=False)
class Target:
    """A launch, the profile that it was held against, and the config that came of it."""

    launch: Launch
    choice: Choice | None
    config: Config | None


@dataclass(eq=False, repr=False)
class Surroundings:
    """What an input's launches have in common."""

    source: Source | None
    project: Project
    named: Choice | None
    """The profile that an option or a comment names."""

    def target(self, launch: Launch, reading: Reading) -> Target:
        system = system_of(launch)
        assert system is not None
        if self.named and self.named.profile.system != system:
            message = f"`{launch.module}` is started as a job for {system}, but the profile is {self.named.profile.id}"
            remedy = f"name one of {system}'s profiles, or none"
            reading.diagnostics.append(WRONG_SYSTEM.at(launch.position, message, help=remedy))
            return Target(launch, self.named, None)
        try:
            choice = self.named or detect(system, launch, self.source, self.project)
        except UnreadableTreeError as error:
            message = f"{error}, so this launch went unchecked"
            reading.diagnostics.append(
                UNCHECKED_FORK.at(launch.position, message, help="name a release with --profile")
            )
            return Target(launch, None, None)
        if gaps := choice.profile.gaps:
            more = f" (and {len(gaps) - 1} more)" if len(gaps) > 1 else ""
            message = f"part of the fork went unread, and so did any keys that it defines: {gaps[0].rstrip('.')}{more}"
            reading.diagnostics.append(UNCHECKED_FORK.at(launch.position, message))
        launch = replace(launch, roots=(*launch.roots, choice.tree)) if choice.tree else launch
        launch, config = self._composed(launch, choice.profile, reading)
        return Target(launch, choice, config)

    def with_roots(self, launch: Launch) -> Launch:
        """People install their project or run it from its top, so any folder above the script may hold its modules."""
        own = (root for folder in self.project.folders for root in (str(folder), str(folder / "src")))
        roots = dict.fromkeys([launch.directory, *python_path(launch), *own])
        return replace(launch, roots=tuple(filter(os.path.isdir, roots)))

    def _composed(self, launch: Launch, profile: Profile, reading: Reading) -> tuple[Launch, Config | None]:
        """From the working directory, unless the job's files are found from a folder above the script instead."""
        best = _Attempt.of(launch, profile, reading)
        # A script may go to where its author keeps the project, as in `cd ~/project`.
        is_open = launch.directory == str(Path.cwd()) or not os.path.isdir(launch.directory)
        if best.lost_paths and is_open and self.source:
            folders = (folder for folder in self.project.folders if str(folder) != launch.directory)
            others = (_Attempt.of(replace(launch, directory=str(folder)), profile, reading) for folder in folders)
            best = min([best, *others], key=lambda attempt: (attempt.config is None, attempt.lost_paths))
        if best.launch.directory != launch.directory:
            best.reading.assumptions.append(started_from(Path(best.launch.directory), launch.position))
        breaks = [found for found in reading.diagnostics if found.code == "broken-continuation"]
        reading.diagnostics += [found for found in best.reading.diagnostics if not _comes_of(breaks, found)]
        reading.assumptions += [taken for taken in best.reading.assumptions if taken not in reading.assumptions]
        reading.sources = best.reading.sources | reading.sources
        if errors_in(breaks) and best.config:
            # It is one mistake, however many faults the lost words would cause. A mere warning has lost none.
            doubtful = best.config.doubtful.union(*(found.keys for found in breaks))
            return best.launch, replace(best.config, partial=True, doubtful=doubtful)
        return best.launch, best.config


def _comes_of(breaks: list[Diagnostic], found: Diagnostic) -> bool:
    """A backslash before a space also leaves a blank word on its line."""
    is_blank = found.code == "override-syntax" and not found.keys
    width = 2 if is_blank else None
    return any(each.position and found.position and each.position[:width] == found.position[:width] for each in breaks)


class _Attempt(NamedTuple):
    launch: Launch
    config: Config | None
    reading: Reading

    @classmethod
    def of(cls, launch: Launch, profile: Profile, reading: Reading) -> _Attempt:
        scratch = Reading(unknowns=reading.unknowns, sources=dict(reading.sources))
        return cls(launch, compose(launch, profile, scratch), scratch)

    @property
    def lost_paths(self) -> int:
        return sum(found.code in _ABOUT_A_PATH for found in self.reading.diagnostics)
