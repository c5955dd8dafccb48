"""From a launch to its config: choosing the profile and the working directory, and composing."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from verlc.core.caching import per_run
from verlc.core.diagnostics import Diagnostic, Rule, errors_in
from verlc.core.source import Source
from verlc.frontend.cluster_paths import mapped
from verlc.frontend.launch import Analysis, Launch
from verlc.frontend.project import Project, started_from
from verlc.upstream.compose import compose
from verlc.upstream.compose.entries import system_of
from verlc.upstream.config import Config
from verlc.upstream.detect import Choice, detect
from verlc.upstream.detect.choice import StartUpCheck
from verlc.upstream.detect.trees import UnreadableTreeError, holding, python_path
from verlc.upstream.fork_defaults import at_forks_defaults, unread_at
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
    """A launch, its profile, and its config."""

    launch: Launch
    choice: Choice | None
    config: Config | None


@dataclass(eq=False, repr=False)
class InputContext:
    """What an input's launches have in common."""

    source: Source | None
    project: Project
    named: Choice | None
    """The profile that an option or a comment names."""
    check: StartUpCheck

    def target(self, launch: Launch, analysis: Analysis) -> Target:
        system = system_of(launch)
        assert system is not None
        if self.named and self.named.profile.system != system:
            message = f"`{launch.module}` is started as a job for {system}, but the profile is {self.named.profile.id}"
            remedy = f"name one of {system}'s profiles, or none"
            analysis.diagnostics.append(WRONG_SYSTEM.at(launch.position, message, help=remedy))
            return Target(launch, self.named, None)
        try:
            choice = self.named or detect(system, launch, self.source, self.project, self.check)
        except UnreadableTreeError as error:
            message = f"{error}, so this launch went unchecked"
            remedy = "name a release with --profile"
            analysis.diagnostics.append(UNCHECKED_FORK.at(launch.position, message, help=remedy))
            return Target(launch, None, None)
        if unread := choice.profile.unread:
            more = f" (and {len(unread) - 1} more)" if len(unread) > 1 else ""
            message = f"part of the fork went unread, and so did any keys that it defines: {unread[0].rstrip('.')}"
            position = unread_at(choice.profile, analysis) or launch.position
            analysis.diagnostics.append(UNCHECKED_FORK.at(position, message + more))
        launch = replace(launch, sys_path=(*launch.sys_path, choice.tree)) if choice.tree else launch
        launch, config = self._composed(launch, choice.profile, analysis)
        return Target(launch, choice, config)

    def with_sys_path(self, launch: Launch) -> Launch:
        """People install their project or run it from its top, so any folder above the script may hold its modules."""
        launch = replace(launch, folders=self.project.folders)
        sys_path = [str(mapped(launch, ".") or launch.directory), *python_path(launch)]
        existing = [*filter(os.path.isdir, sys_path), *(root for each in launch.folders for root in _roots_in(each))]
        if launch.module.startswith("verl.") and not launch.module.startswith(("verl.trainer.", "verl.experimental.")):
            existing += holding(launch.module, self.project)
        return replace(launch, sys_path=tuple(dict.fromkeys(existing)))

    def _composed(self, launch: Launch, profile: Profile, analysis: Analysis) -> tuple[Launch, Config | None]:
        """From the working directory, unless the job's files are found from a folder above the script instead."""
        best = _attempt(launch, profile, analysis)
        # A script may go to where its author keeps the project, as in `cd ~/project`.
        may_move = launch.directory == str(Path.cwd()) or not os.path.isdir(launch.directory)
        if best.missing_paths and may_move and self.source:
            folders = (folder for folder in self.project.folders if str(folder) != launch.directory)
            others = (_attempt(replace(launch, directory=str(folder)), profile, analysis) for folder in folders)
            best = min([best, *others], key=lambda attempt: (attempt.config is None, attempt.missing_paths))
        if best.launch.directory != launch.directory:
            best.analysis.assumptions.append(started_from(Path(best.launch.directory), launch.position))
        breaks = [found for found in analysis.diagnostics if found.code == "broken-continuation"]
        faults = (found for found in best.analysis.diagnostics if not _is_caused_by(breaks, found))
        analysis.diagnostics += at_forks_defaults(faults, best.config, analysis)
        analysis.assumptions += [taken for taken in best.analysis.assumptions if taken not in analysis.assumptions]
        analysis.sources = best.analysis.sources | analysis.sources
        if errors_in(breaks) and best.config:
            # The words after the break are lost. That is one mistake, however many faults it would cause.
            doubtful = best.config.doubtful.union(*(found.keys for found in breaks))
            return best.launch, replace(best.config, partial=True, doubtful=doubtful)
        return best.launch, best.config


@per_run
def _roots_in(folder: Path) -> list[str]:
    return list(filter(os.path.isdir, (str(folder), str(folder / "src"))))


def _is_caused_by(breaks: list[Diagnostic], found: Diagnostic) -> bool:
    """A backslash before a space also leaves a blank word on its line."""
    is_blank = found.code == "override-syntax" and not found.keys
    width = 2 if is_blank else None
    return any(each.position and found.position and each.position[:width] == found.position[:width] for each in breaks)


class _Attempt(NamedTuple):
    launch: Launch
    config: Config | None
    analysis: Analysis
    missing_paths: int


def _attempt(launch: Launch, profile: Profile, analysis: Analysis) -> _Attempt:
    scratch = Analysis(unknowns=analysis.unknowns, sources=dict(analysis.sources))
    config = compose(launch, profile, scratch)
    return _Attempt(launch, config, scratch, sum(found.code in _ABOUT_A_PATH for found in scratch.diagnostics))
