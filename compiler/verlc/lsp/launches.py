"""Which launch a line belongs to, and so which profile and config apply to it."""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from verlc.core.errors import InputError
from verlc.core.source import Position
from verlc.frontend.launch import Environment, Launch, Word
from verlc.frontend.project import Project
from verlc.lint.checks import check
from verlc.lint.job import Job
from verlc.lsp.buffers import Buffer
from verlc.lsp.checking import names_a_profile
from verlc.lsp.workspace import Workspace
from verlc.upstream.config import Config
from verlc.upstream.detect import Choice, detect, from_comment, system_of_keys
from verlc.upstream.detect.trees import UnreadableTreeError
from verlc.upstream.profiles import load_profile, newest_profiles

_FAR = 1 << 30


class CursorContext(NamedTuple):
    real_path: str
    line: int
    choice: Choice
    configs: Sequence[Config] = ()
    """Of the launches that are nearest to the line."""
    job: Job | None = None
    """None if the configs are those of an earlier text, whose values may be out of date."""


def context_at(workspace: Workspace, buffer: Buffer, line: int) -> CursorContext | None:
    """None for a file that has nothing to do with a trainer."""
    owners = [*([buffer] if workspace.is_checked_alone(buffer) else []), *workspace.users_of(buffer)]
    jobs = {owner: job for owner in owners if owner in workspace.reports and (job := workspace.reports[owner].job)}
    for owner, job in jobs.items():
        if job.configs:
            with workspace.entered(owner):
                return _nearest(job, buffer, line)
    for owner in jobs:
        if configs := workspace.configs.get(owner):
            return CursorContext(buffer.real_path, line, Choice(configs[0].profile, "as last detected"), configs[:1])
    if not (jobs or names_a_profile(buffer)):
        return None
    with workspace.entered(buffer):
        choice = _without_reading(buffer)
    return choice and CursorContext(buffer.real_path, line, choice)


def _nearest(job: Job, buffer: Buffer, line: int) -> CursorContext:
    is_here = cache(lambda file: os.path.realpath(file) == buffer.real_path)

    def distance(launch: Launch) -> int:
        places = (launch.position, *(at for word in launch.words for at in (word.position, word.assigned_at)))
        return min((abs(at.line - line) for at in places if at and is_here(at.file)), default=_FAR)

    targets = [target for target in job.targets if target.config]
    least = min(distance(target.launch) for target in targets)
    targets = [target for target in targets if distance(target.launch) == least]
    off_path = next((launch for launch in job.analysis.alternatives if not distance(launch)), None) if least else None
    if off_path and (target := job.check_launch(off_path)[0]).config:
        targets = [target]
    configs, choice = [target.config for target in targets if target.config], targets[0].choice
    assert choice is not None
    return CursorContext(buffer.real_path, line, choice, configs, job)


def _without_reading(buffer: Buffer) -> Choice | None:
    """For a file that has been broken ever since it was opened: detection, from what looks like its overrides."""
    source = buffer.source
    texts = re.findall(r"(?<![\w.$/-])\+*(?:\w+\.[\w.]+|config)=", source.text)
    launched = (each for each in newest_profiles() if re.search(rf"{re.escape(each.module)}\b", source.text))
    system = system_of_keys(source, texts) or next(launched, newest_profiles()[0]).system
    words = tuple(Word(text, Position(source.name, 1, 1)) for text in texts if "." in text)
    launch = Launch(load_profile(system).module, words, Environment(), str(Path.cwd()))
    try:
        return from_comment(source) or detect(system, launch, source, Project.around(source.name), check)
    except (InputError, UnreadableTreeError):
        return None  # A diagnostic says why.
