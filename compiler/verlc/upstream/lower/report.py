"""The import report: what became of every key that the user set."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from verlc.core.diagnostics import Severity

Status = Literal["ready", "needs-input", "unsupported", "invalid"]
FieldClass = Literal[
    "informational",
    "distributed-only",
    "ignored-upstream",
    "lowered",
    "exact",
    "conformant",
    "approximate",
    "needs-input",
    "unsupported",
]
"""In rising order of how much a reader needs to know. A key with two classes gets the later."""


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, populate_by_name=True)


class _Placed(_Record):
    file: str | None
    line: int | None
    column: int | None


class KeyReport(_Placed):
    key: str
    value: JsonValue
    """The final value. A deleted key has null."""
    kind: FieldClass = Field(alias="class")
    target: str | None
    """The recipe's key that it bears on."""
    reason: str
    is_default: bool
    """True for a key that the user did not set, and that the runtime cannot honour as it stands."""


class DiagnosticReport(_Placed):
    code: str
    severity: Severity
    message: str
    keys: list[str]
    help: str | None


class AssumptionReport(_Placed):
    message: str


class InputReport(_Record):
    file: str
    sha256: str
    """Of the file as given, before secrets were masked."""


class ImportReport(_Record):
    """What `verlc import` made of an upstream job."""

    report_format: Literal[1]
    verlc_version: str
    status: Status
    recipe: str | None
    """The recipe's file; null if none was written."""
    profile: str | None
    """Null if the input reaches no trainer."""
    profile_identity: dict[str, str] | None
    """Where the profile's facts come from, and their digest."""
    input: InputReport | None
    overrides: list[str]
    """The words after `--`."""
    caveats: list[str]
    """Why the recipe's maths may not be the job's: a guessed release, a fork, or an entry point of the user's own."""
    fields: list[KeyReport]
    diagnostics: list[DiagnosticReport]
    """What `lint` finds, and the values that have no meaning."""
    assumptions: list[AssumptionReport]
    unknowns: dict[str, str]
    """Each placeholder, and the shell expression that it stands for."""
