"""Linting many files and folders as one: each fault once, and nothing about files that are no jobs."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from verlc.diagnostics import Diagnostic, Rule
from verlc.errors import InputError, SettingsError
from verlc.project import Project
from verlc.settings import settings_for
from verlc.source import COMMAND_LINE, Position

if TYPE_CHECKING:
    from verlc.job import Job

UNREADABLE = Rule("unreadable-input", "error", "The file is missing, is not text, or is past one of the limits.")

_SPEAKS_OF_A_TRAINER = r"actor_rollout_ref\.|worker\.actor\.|-m +verl\."


class Selection(NamedTuple):
    """The options that override or add to each file's settings."""

    select: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    strict: bool = False
    only_jobs: bool = False
    """Whether named files count only if a search of the working directory would find them."""


@dataclass
class Sweep:
    checked: list[tuple[Job, list[Diagnostic]]] = field(default_factory=list)
    unreadable: list[Diagnostic] = field(default_factory=list)
    fails: bool = False

    def add(self, job: Job, diagnostics: list[Diagnostic], selection: Selection) -> None:
        settings = settings_for(job.surroundings.project.folders[0])
        # As in ruff, `--select` starts afresh, without the settings' `ignore`.
        select, ignore = (selection.select, None) if selection.select else (settings.select, settings.ignore)
        if select is not None or ignore or selection.ignore:
            from verlc.codes import matches

            wanted, unwanted = ["*"] if select is None else select, [*(ignore or ()), *selection.ignore]
            diagnostics = [d for d in diagnostics if matches(d.code, wanted) and not matches(d.code, unwanted)]
        failing = ("error", "warning") if selection.strict or settings.strict else ("error",)
        self.fails |= any(found.severity in failing for found in diagnostics)
        self.checked.append((job, diagnostics))

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [*self.unreadable, *(found for _, diagnostics in self.checked for found in diagnostics)]


def sweep(inputs: Sequence[str], load: Callable[[str | None], Job], selection: Selection) -> Sweep:
    """One bad file does not keep the others from being checked."""
    result, jobs = Sweep(), []
    if not inputs:
        job = load(None)
        result.add(job, job.diagnostics_on_any_path, selection)
    named = {name for name in inputs if not os.path.isdir(name)}
    paths = list(dict.fromkeys(path for name in inputs for path in ([name] if name in named else _inputs_in(name))))
    if selection.only_jobs:
        named, found = set(), set(map(os.path.abspath, _inputs_in(".")))
        paths = [path for path in paths if os.path.abspath(path) in found]
    for path in paths:
        try:
            job = load(path)
        except SettingsError:
            raise
        except InputError as error:
            result.unreadable.append(
                UNREADABLE.at(Position(path, 1, 1) if os.path.isfile(path) else None, error.message, help=error.remedy)
            )
        else:
            jobs += [job] if path in named or _is_a_job(job) else []
    used = {os.path.realpath(name) for job in jobs for name in job.reading.sources if name != job.input}
    seen: set[tuple[object, ...]] = set()
    for job in jobs:
        if job.input not in named and not job.is_script:
            # A config that a script uses has been checked with that script's overrides.
            if os.path.realpath(job.input or "") in used:
                continue
            # Whoever launches a config that was merely found may add what it lacks.
            job = job.as_fragment(True)
        fresh = [each for each in job.diagnostics_on_any_path if _identity(each, job) not in seen]
        seen.update(_identity(each, job) for each in fresh)
        result.add(job, fresh, selection)
    return result


def _inputs_in(folder: str) -> list[str]:
    from verlc.discover import inputs_in

    return [path for path in inputs_in(folder) if not settings_for(Project.around(path).folders[0]).excludes(path)]


def _is_a_job(job: Job) -> bool:
    """Without a launch, a script counts only if something kept verlc from one that it seems to have."""
    if job.targets or job.reading.alternatives:
        return True
    codes = {found.code for found in job.diagnostics} - {"no-launch"}
    texts = (source.text for source in job.reading.sources.values())
    return bool(codes) and any(re.search(_SPEAKS_OF_A_TRAINER, text) for text in texts)


def _identity(diagnostic: Diagnostic, job: Job) -> tuple[object, ...]:
    """The same for a fault in a shared file, whichever script led to it."""
    file, line, column, _ = diagnostic.position or Position(COMMAND_LINE, 0, 0)
    return (
        job.input if file == COMMAND_LINE else Path(file).resolve(),
        line,
        column,
        diagnostic.code,
        diagnostic.message,
    )
