"""The parts that the results of many verbs share: a location in a file, a diagnostic and an assumption."""

from collections.abc import Mapping
from dataclasses import dataclass

from verlc.core.diagnostics import Diagnostic, Severity
from verlc.core.source import Position, Source, line_at
from verlc.frontend.launch import Assumption


@dataclass(frozen=True)
class Location:
    file: str | None
    line: int | None
    column: int | None


@dataclass(frozen=True)
class ReportedAssumption(Location):
    message: str


@dataclass(frozen=True)
class ReportedDiagnostic(Location):
    end_column: int | None
    code: str
    severity: Severity
    message: str
    keys: list[str]
    help: str | None
    excerpt: str | None
    """The line of the file, with secrets masked."""


@dataclass(frozen=True)
class ReportedError:
    message: str
    help: str | None


@dataclass(frozen=True)
class ErrorResult:
    error: ReportedError


def location(position: Position | None) -> tuple[str | None, int | None, int | None]:
    """The first three arguments of `Location` and of its subclasses."""
    return position[:3] if position else (None, None, None)


def reported_assumption(assumption: Assumption) -> ReportedAssumption:
    return ReportedAssumption(*location(assumption.position), assumption.message)


def reported_diagnostic(diagnostic: Diagnostic, sources: Mapping[str, Source] | None = None) -> ReportedDiagnostic:
    """Without `sources` there is no excerpt."""
    position = diagnostic.position
    return ReportedDiagnostic(
        *location(position),
        end_column=position.column + position.length if position else None,
        code=diagnostic.code,
        severity=diagnostic.severity,
        message=diagnostic.message,
        keys=list(diagnostic.keys),
        help=diagnostic.help,
        excerpt=line_at(position, sources or {}) if position else None,
    )
