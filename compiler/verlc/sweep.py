"""Linting many files and folders as one: each fault once, and nothing about files that are no jobs."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from verlc.diagnostics import Diagnostic, Rule
from verlc.errors import InputError, SettingsError
from verlc.source import COMMAND_LINE, Position

if TYPE_CHECKING:
    from verlc.job import Job

UNREADABLE = Rule("unreadable-input", "error", "The file is missing, is not text, or is past one of the limits.")

_SPEAKS_OF_A_TRAINER = r"actor_rollout_ref\.|worker\.actor\.|-m +verl\."


@dataclass
class Sweep:
    checked: list[tuple[Job, list[Diagnostic]]] = field(default_factory=list)
    unreadable: list[Diagnostic] = field(default_factory=list)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [*self.unreadable, *(found for _, diagnostics in self.checked for found in diagnostics)]


def sweep(inputs: Sequence[str], load: Callable[[str | None], Job]) -> Sweep:
    """One bad file does not keep the others from being checked."""
    if not inputs:
        job = load(None)
        return Sweep([(job, job.diagnostics_on_any_path)])
    named = {name for name in inputs if not os.path.isdir(name)}  # noqa: PTH112 (never raises)
    result, jobs = Sweep(), []
    for path in dict.fromkeys(path for name in inputs for path in ([name] if name in named else _inputs_in(name))):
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
            job = _as_fragment(job)
        fresh = [found for found in job.diagnostics_on_any_path if _identity(found, job) not in seen]
        seen.update(_identity(found, job) for found in fresh)
        result.checked.append((job, fresh))
    return result


def _inputs_in(folder: str) -> list[str]:
    from verlc.discover import inputs_in

    return inputs_in(folder)


def _is_a_job(job: Job) -> bool:
    """Without a launch, a script counts only if something kept verlc from one that it seems to have."""
    if job.targets or job.reading.alternatives:
        return True
    codes = {found.code for found in job.diagnostics} - {"no-launch"}
    texts = (source.text for source in job.reading.sources.values())
    return bool(codes) and any(re.search(_SPEAKS_OF_A_TRAINER, text) for text in texts)


def _as_fragment(job: Job) -> Job:
    """Whoever launches a config that was merely found may add what it lacks."""
    targets = (replace(t, config=t.config and replace(t.config, fragment=True)) for t in job.targets)
    return replace(job, targets=tuple(targets))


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
