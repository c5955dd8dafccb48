"""What `verlc lint` or `verlc validate` says about one open file, if it is a job or a recipe."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os.path import commonprefix

from verlc.core.diagnostics import Diagnostic
from verlc.core.errors import InputError, LimitError
from verlc.core.source import COMMAND_LINE, Position, Source
from verlc.frontend.discover import is_task_or_config, may_launch
from verlc.frontend.project import Project
from verlc.frontend.settings import settings_for
from verlc.frontend.shell import likely_path_only
from verlc.lint.coverage import unevaluated
from verlc.lint.found import is_a_job
from verlc.lint.job import Job, load_job
from verlc.lint.runner import UNREADABLE, LintRun, Selection, lint_inputs
from verlc.lsp.buffers import Buffer
from verlc.lsp.text import BOM
from verlc.upstream.detect import PROFILE_COMMENT
from verlc.upstream.profiles.tree import is_tree


@dataclass(eq=False, repr=False)
class FileCheck:
    """Names are from the working directory of the check."""

    diagnostics: Sequence[Diagnostic] = ()
    sources: Mapping[str, Source] = field(default_factory=dict)
    result: LintRun | None = None
    off_path: Sequence[Diagnostic] = ()
    """The diagnostics that are off the likely path."""
    is_quick: bool = False

    def __post_init__(self) -> None:
        self.real_paths = {name: os.path.realpath(name) for name in self.sources if name != COMMAND_LINE}

    @property
    def job(self) -> Job | None:
        return self.result.checked[0][0] if self.result else None


def check(buffer: Buffer) -> FileCheck:
    """The caller has made the open files read as their buffers."""
    if not _may_be_checked(buffer):
        return FileCheck()
    name = buffer.name
    try:
        if settings_for(Project.around(name).folders[0]).excludes(name):
            return FileCheck()
        if buffer.kind == "recipe":
            from verlc.recipe.load import check_recipe

            recipe = check_recipe(name)
            return FileCheck(recipe.diagnostics, recipe.sources)
        job = load_job(name)
        if not is_a_job(job):
            return FileCheck()
        result = lint_inputs([name], lambda _: job, Selection())
    except LimitError as error:
        return FileCheck(unevaluated(name, error).diagnostics if may_launch(_encoded(buffer)) else ())
    except InputError as error:
        if not (buffer.is_yaml or may_launch(_encoded(buffer))):
            return FileCheck()
        return FileCheck([UNREADABLE.at(Position(name, 1, 1), error.message, help=error.remedy)])
    return FileCheck(result.diagnostics, dict(job.analysis.sources), result)


def lint(name: str) -> LintRun:
    return lint_inputs([name], load_job, Selection())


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
    return buffer.text.content.removeprefix(BOM).encode(errors="replace")


def full_check(buffer: Buffer) -> FileCheck:
    report = check(buffer)
    if report.job and report.job.is_script and report.diagnostics:
        with likely_path_only():
            likely = set(check(buffer).diagnostics)
        report.off_path = [found for found in report.diagnostics if found not in likely]
    return report


def quick_check(buffer: Buffer, last: FileCheck) -> FileCheck:
    """For use between keystrokes: check the script's likely path, and keep the `last` findings on its other branches.

    Each branch is another pass over the script, and upstream's own examples have dozens.
    """
    with likely_path_only():
        likely = check(buffer)
    sources = {**last.sources, **(likely.sources or {buffer.name: buffer.source})}
    # An edit may have put a fault on the likely path, where its message names no condition.
    places = {(found.code, found.position) for found in likely.diagnostics}
    report = FileCheck(likely.diagnostics, sources, likely.result, is_quick=True)
    report.off_path = [found for found in _moved(last, report) if (found.code, found.position) not in places]
    report.diagnostics = [*likely.diagnostics, *report.off_path]
    return report


def _moved(last: FileCheck, new: FileCheck) -> Iterator[Diagnostic]:
    """The findings on lines before or after all that was edited, at their new places."""
    for found in last.off_path:
        if found.position is None or found.position.file not in last.sources:
            yield found
            continue
        file, line = found.position[:2]
        before, after = last.sources[file].lines, new.sources[file].lines
        if line <= len(commonprefix([before, after])):  # noqa: RUF071 (these are no paths)
            yield found
        elif len(before) - line < len(commonprefix([before[::-1], after[::-1]])):  # noqa: RUF071
            yield replace(found, position=found.position._replace(line=line + len(after) - len(before)))
