"""What verlc reports, and the rules that report it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from verlc.source import Position

Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True)
class Diagnostic:
    """One finding. `keys` are the dotted keys or shell variables that take part."""

    code: str
    severity: Severity
    message: str
    position: Position | None
    keys: tuple[str, ...] = ()
    help: str | None = None

    @property
    def line(self) -> int | None:
        return self.position.line if self.position else None

    def __str__(self) -> str:
        return f"{self.severity}[{self.code}]: {self.message}" + (f" (help: {self.help})" if self.help else "")


@dataclass(frozen=True)
class Rule:
    """A kind of finding, declared beside the code that detects it. A released code is never renamed or reused."""

    code: str
    severity: Severity
    summary: str

    def at(
        self, position: Position | None, message: str, *, keys: Iterable[str] = (), help: str | None = None
    ) -> Diagnostic:
        return Diagnostic(self.code, self.severity, message, position, tuple(dict.fromkeys(keys)), help)


def errors_in(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    return [diagnostic for diagnostic in diagnostics if diagnostic.severity == "error"]
