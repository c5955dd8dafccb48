"""The report of a translation, to another system or to a recipe."""

from dataclasses import dataclass
from typing import Any, Literal

from verlc.lint.results import ReportedError
from verlc.tools.importing.report import KeyReport
from verlc.tools.importing.stand_ins import StandIn
from verlc.upstream.lower.report import Status


@dataclass(frozen=True)
class _TranslationReport:
    report_format: Literal[1]
    verlc_version: str
    status: Status
    from_: str
    to: str
    argv: list[str] | None
    """The words after the module."""
    fields: list[KeyReport]


@dataclass(frozen=True)
class JobTranslationReport(_TranslationReport):
    module: str
    command: str | None
    """Quoted for bash. Null if the translation was refused."""
    needs: list[str]
    """The files that the script needs beside it."""
    notes: list[str]
    warnings: list[str]
    """What `lint` says about the translated job."""
    stand_in: StandIn
    """What those files replace, so that `diff` can compare the job with its source."""
    unknowns: dict[str, str]
    """Each placeholder, and the shell expression that it stands for."""
    error: ReportedError | None = None
    """Why it was refused."""


@dataclass(frozen=True)
class RecipeTranslationReport(_TranslationReport):
    recipe: dict[str, Any]
