"""What `verlc lint` or `verlc validate` says of one open file, if the file is any of verlc's business."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from verlc.core.diagnostics import Diagnostic
from verlc.core.errors import InputError
from verlc.core.source import COMMAND_LINE, Position, Source
from verlc.frontend.discover import is_task_or_config, may_launch
from verlc.frontend.project import Project
from verlc.frontend.settings import settings_for
from verlc.lint.job import Job, load_job
from verlc.lint.runner import UNREADABLE, Selection, Sweep, is_a_job, sweep
from verlc.lsp.buffers import Buffer
from verlc.upstream.detect import PROFILE_COMMENT
from verlc.upstream.profiles.forks import is_tree


@dataclass(eq=False, repr=False)
class Report:
    """Names are from the working directory of the check."""

    diagnostics: Sequence[Diagnostic] = ()
    sources: Mapping[str, Source] = field(default_factory=dict)
    result: Sweep | None = None
    aside: Sequence[Diagnostic] = ()
    """Those of the diagnostics that are off the likely path."""
    is_draft: bool = False

    def __post_init__(self) -> None:
        self.real_paths = {name: os.path.realpath(name) for name in self.sources if name != COMMAND_LINE}

    @property
    def job(self) -> Job | None:
        return self.result.checked[0][0] if self.result else None


def check(buffer: Buffer) -> Report:
    """The caller has made the open files read as their buffers."""
    if not _may_be_checked(buffer):
        return Report()
    name = buffer.name
    try:
        if settings_for(Project.around(name).folders[0]).excludes(name):
            return Report()
        if buffer.kind == "recipe":
            from verlc.recipe.load import check_recipe

            recipe = check_recipe(name)
            return Report(recipe.diagnostics, recipe.sources)
        job = load_job(name)
        if not is_a_job(job):
            return Report()
        result = sweep([name], lambda _: job, Selection())
    except InputError as error:
        if not (buffer.is_yaml or may_launch(_encoded(buffer))):
            return Report()
        return Report([UNREADABLE.at(Position(name, 1, 1), error.message, help=error.remedy)])
    return Report(result.diagnostics, dict(job.reading.sources), result)


def lint(name: str) -> Sweep:
    return sweep([name], load_job, Selection())


def names_a_profile(buffer: Buffer) -> bool:
    return "verlc" in buffer.text.content and re.search(PROFILE_COMMENT, buffer.text.content) is not None


def _may_be_checked(buffer: Buffer) -> bool:
    """Editors send every shell and YAML file. Only reading a script tells what it launches."""
    if buffer.kind == "other":
        return False
    if buffer.kind == "recipe" or not buffer.is_yaml or names_a_profile(buffer):
        return True
    # Upstream's own config files are the profile, not a job.
    is_upstreams = any(folder.name == "verl" and is_tree(folder.parent) for folder in buffer.path.parents)
    return is_task_or_config(_encoded(buffer)) and not is_upstreams and not buffer.path.name.startswith("_generated_")


def _encoded(buffer: Buffer) -> bytes:
    return buffer.text.content.removeprefix("\ufeff").encode(errors="replace")
