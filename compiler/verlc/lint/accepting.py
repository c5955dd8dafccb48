"""`verlc lint --write-baseline`: which file takes each finding, and which old entries give way."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from verlc.core.diagnostics import Diagnostic
from verlc.core.errors import InputError
from verlc.frontend.project import Project, shown
from verlc.frontend.settings import BASELINE, baseline_for, settings_for
from verlc.lint.baseline import write_baseline
from verlc.lint.job import Job
from verlc.lint.runner import LintRun


@dataclass(frozen=True)
class WrittenBaseline:
    file: str
    findings: int


@dataclass(frozen=True)
class WrittenBaselines:
    baselines: list[WrittenBaseline]
    """More than one only where a subfolder has its own."""


def require_readable(run: LintRun) -> None:
    """A baseline without such a file's findings would not make the next run pass."""
    if run.unreadable:
        remedy = "; ".join(filter(None, [run.unreadable[0].help, "or add it to `exclude`"]))
        raise InputError(f"nothing was written: {run.unreadable[0].message}", remedy)


def accept_findings(run: LintRun, inputs: Sequence[str]) -> WrittenBaselines:
    """What the run did not look at keeps its entries."""
    require_readable(run)
    places = {Path(os.path.realpath(name)): _baseline_of(name) for name in inputs}

    def above(file: str) -> list[Path]:
        return [baseline for place, baseline in places.items() if Path(os.path.realpath(file)).is_relative_to(place)]

    def was_checked(file: str, code: str) -> bool:
        is_chosen = run.selection.reports(code, file) or not (run.selection.select or run.selection.ignore)
        return is_chosen and bool(above(file))

    checked: dict[Path, list[tuple[Job, list[Diagnostic]]]] = {baseline: [] for baseline in places.values()}
    for job, findings in run.selected:
        options = [baseline_for(job.context.project.folders[0]), *above(job.input or ""), *places.values()]
        checked.setdefault(next(filter(None, options)), []).append((job, findings))
    counts = {path: write_baseline(path, jobs, was_checked) for path, jobs in checked.items()}
    return WrittenBaselines([WrittenBaseline(shown(path), count) for path, count in counts.items()])


def _baseline_of(input: str) -> Path:
    """The one that applies, or else a new one beside the project's settings or at its top."""
    project = Project.around(f"{input}/{BASELINE}" if os.path.isdir(input) else input)
    home = settings_for(project.folders[0]).file.parent
    return baseline_for(project.folders[0]) or (home if home in project.folders else project.root) / BASELINE
