"""What verlc reports, and the rules that report it."""

from collections.abc import Iterable
from dataclasses import dataclass
from inspect import cleandoc
from typing import Literal, NamedTuple

from verlc.core.source import Position

Severity = Literal["error", "warning", "info"]


class Fix(NamedTuple):
    """A change to one setting, which `--fix` makes wherever the user wrote it: in a script's word or in YAML."""

    action: Literal["rename", "set", "remove"]
    key: str
    """For `rename` it may be a section, whose keys all move."""
    to: str = ""
    """The new key, with the prefix that Hydra needs; or the new value, as Hydra and YAML both read it."""
    safe: bool = False
    """Whether it is certain to be what the user meant. Others need `--unsafe-fixes`."""


@dataclass(frozen=True)
class Diagnostic:
    """One finding. `keys` are the dotted keys or shell variables that take part."""

    code: str
    severity: Severity
    message: str
    position: Position | None
    keys: tuple[str, ...] = ()
    help: str | None = None
    fix: Fix | None = None

    @property
    def line(self) -> int | None:
        return self.position.line if self.position else None

    def __str__(self) -> str:
        return f"{self.severity}[{self.code}]: {self.message}" + (f" (help: {self.help})" if self.help else "")


class Rule(NamedTuple):
    """A kind of finding, declared beside the code that detects it. A released code is never renamed or reused."""

    code: str
    severity: Severity
    text: str
    """Markdown, laid out as a docstring: one sentence on what the rule finds, then why that matters."""

    @property
    def summary(self) -> str:
        return " ".join(self.text.partition("\n\n")[0].split())

    @property
    def description(self) -> str:
        return cleandoc(self.text).partition("\n\n")[2]

    def at(
        self,
        position: Position | None,
        message: str,
        *,
        keys: Iterable[str] = (),
        help: str | None = None,
        fix: Fix | None = None,
        severity: Severity | None = None,
    ) -> Diagnostic:
        unique = tuple(dict.fromkeys(keys))
        return Diagnostic(self.code, severity or self.severity, message, position, unique, help, fix)


def errors_in(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    return [diagnostic for diagnostic in diagnostics if diagnostic.severity == "error"]
