"""The result of `verlc lint`."""

from dataclasses import dataclass
from typing import Literal

from verlc.lint.fix import fix_kind
from verlc.lint.results import ReportedAssumption, ReportedDiagnostic, reported_assumption, reported_diagnostic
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
class LintReport:
    diagnostics: list[LintDiagnostic]
    inputs: list[LintedInput]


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
    return LintReport(diagnostics, inputs)
