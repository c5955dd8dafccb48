"""The report of an import: what became of every key that the user set."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from verlc import __version__
from verlc.core.diagnostics import Severity
from verlc.lint.job import Job
from verlc.lint.results import Location, ReportedAssumption, location, reported_assumption
from verlc.tools.importing.job import Import
from verlc.upstream.key_table import FieldClass
from verlc.upstream.lower.report import ClassifiedKey, Status


@dataclass(frozen=True)
class KeyReport(Location):
    key: str
    value: Any
    """The final value. A deleted key has null."""
    class_: FieldClass
    """How faithfully the key is carried over."""
    target: str | None
    """The key, in the recipe or in the translated job, that it goes to."""
    reason: str
    is_default: bool
    """True for a key that the user did not set, and whose default cannot be carried over as it is."""


@dataclass(frozen=True)
class ImportDiagnostic(Location):
    code: str
    severity: Severity
    message: str
    keys: list[str]
    help: str | None


@dataclass(frozen=True)
class ImportedFile:
    file: str
    sha256: str
    """Of the file as given, before secrets were masked."""


@dataclass(frozen=True)
class ImportReport:
    report_format: Literal[1]
    verlc_version: str
    status: Status
    recipe: str | None
    """The recipe's file; null if none was written."""
    profile: str | None
    """Null if the input reaches no trainer."""
    profile_identity: dict[str, str] | None
    """Where the profile's facts come from, and their digest."""
    input: ImportedFile | None
    overrides: list[str]
    """The words after `--`."""
    caveats: list[str]
    """Why the recipe's maths may not be the job's: a guessed release, a fork, or an entry point of the user's own."""
    fields: list[KeyReport]
    diagnostics: list[ImportDiagnostic]
    """What `lint` finds, and the values that have no meaning."""
    assumptions: list[ReportedAssumption]
    unknowns: dict[str, str]
    """Each placeholder, and the shell expression that it stands for."""


def key_report(entry: ClassifiedKey) -> KeyReport:
    place = location(entry.position)
    return KeyReport(*place, entry.key, entry.value, entry.kind, entry.target, entry.reason, entry.is_default)


def import_report(job: Job, words: Sequence[str], result: Import, recipe: Path) -> ImportReport:
    content = job.source.text.encode("utf-8", "surrogateescape") if job.source else b""
    return ImportReport(
        report_format=1,
        verlc_version=__version__,
        status=result.status,
        recipe=None if result.recipe is None else str(recipe),
        profile=result.profile.id if result.profile else None,
        profile_identity=dict(result.profile.identity) if result.profile else None,
        input=ImportedFile(job.source.name, hashlib.sha256(content).hexdigest()) if job.source else None,
        overrides=list(map(job.secrets.mask, words)),
        caveats=result.caveats,
        fields=list(map(key_report, result.fields)),
        diagnostics=[
            ImportDiagnostic(*location(each.position), each.code, each.severity, each.message, [*each.keys], each.help)
            for each in result.diagnostics
        ],
        assumptions=list(map(reported_assumption, job.analysis.assumptions)),
        unknowns=dict(job.analysis.unknowns),
    )
