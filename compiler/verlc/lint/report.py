"""The result of `verlc lint`."""

from dataclasses import dataclass
from typing import Literal

from verlc.lint.coverage import Extent
from verlc.lint.fix import fix_kind
from verlc.lint.results import (
    Location,
    ReportedAssumption,
    ReportedDiagnostic,
    location,
    reported_assumption,
    reported_diagnostic,
)
from verlc.lint.runner import LintRun


@dataclass(frozen=True)
class LintDiagnostic(ReportedDiagnostic):
    fix: Literal["safe", "unsafe"] | None
    """Whether `--fix` fixes it, or only `--fix --unsafe-fixes`."""


@dataclass(frozen=True)
class ChosenProfile:
    id: str
    reason: str
    guessed: bool


@dataclass(frozen=True)
class LintedInput:
    file: str | None
    """Null if the words after `--` are the whole job."""
    profiles: list[ChosenProfile]
    assumptions: list[ReportedAssumption]


@dataclass(frozen=True)
class ReportedGap(Location):
    input: str | None
    extent: Extent
    code: str
    message: str
    help: str
    """How to close the gap."""


@dataclass(frozen=True)
class Coverage:
    """The number of launches of each kind."""

    checked: int
    partly_checked: int
    not_checked: int
    gaps: list[ReportedGap]
    """One for each launch that was partly checked or not checked."""
    upstream_examples: list[str]
    """The files that the search left out, because they are upstream's own."""


@dataclass(frozen=True)
class LintReport:
    diagnostics: list[LintDiagnostic]
    inputs: list[LintedInput]
    coverage: Coverage
    in_baseline: int
    """How many findings the baseline hides."""


@dataclass(frozen=True)
class FixDiff:
    diff: str


def lint_report(run: LintRun) -> LintReport:
    diagnostics = [LintDiagnostic(**vars(reported_diagnostic(found)), fix=None) for found in run.unreadable]
    inputs = []
    for job, findings in run.checked:
        for found in findings:
            reported = reported_diagnostic(found, job.analysis.sources)
            diagnostics.append(LintDiagnostic(**vars(reported), fix=fix_kind(found, job)))
        profiles = [ChosenProfile(choice.profile.id, choice.reason, choice.guessed) for choice in job.choices]
        inputs.append(LintedInput(job.input, profiles, list(map(reported_assumption, job.analysis.assumptions))))
    return LintReport(diagnostics, inputs, coverage_of(run), len(run.in_baseline))


def coverage_of(run: LintRun) -> Coverage:
    gaps = [
        ReportedGap(*location(gap.cause.position), gap.input, gap.extent, gap.cause.code, gap.cause.message, gap.remedy)
        for gap in run.gaps
    ]
    partly = sum(gap.extent == "partly checked" for gap in gaps)
    return Coverage(len(run.launches) - len(gaps), partly, len(gaps) - partly, gaps, run.upstream_examples)
