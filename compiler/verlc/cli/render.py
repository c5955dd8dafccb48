"""Diagnostics, assumptions and patches, for people."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING
from unicodedata import east_asian_width

import click

from verlc.cli.output import bold, dim, labelled, printable
from verlc.core.diagnostics import Diagnostic
from verlc.core.source import Position, Source, line_at
from verlc.core.text import counted
from verlc.frontend.launch import Assumption

if TYPE_CHECKING:
    from verlc.lint.results import ReportedDiagnostic

_VARIABLES_SHOWN = 3
_COLOURS = {"error": "red", "warning": "yellow", "info": "blue"}
_EXCERPT_WIDTH = 160


def without_info(diagnostics: Iterable[Diagnostic], verbose: bool = False) -> list[Diagnostic]:
    return [found for found in diagnostics if verbose or found.severity != "info"]


def short_text(found: "ReportedDiagnostic") -> str:
    return f"{found.severity}[{found.code}]: {found.message}" + (f" (help: {found.help})" if found.help else "")


def tally(classes: Sequence[str], noun: str) -> str:
    """Such as `5 keys: 3 exact, 2 placement`."""
    counts = ", ".join(f"{number} {kind}" for kind, number in Counter(classes).most_common())
    return f"{counted(len(classes), noun)}: {counts}"


def print_diagnostics(diagnostics: Iterable[Diagnostic], sources: Mapping[str, Source], err: bool = False) -> None:
    for diagnostic in diagnostics:
        click.echo(_diagnostic_text(diagnostic, sources), err=err)


def print_patch(diff: str) -> None:
    """Byte for byte when piped, so that `patch` can apply it."""
    shown = printable(diff.expandtabs()) if sys.stdout.isatty() else diff.encode("utf-8", "surrogateescape")
    click.echo(shown, nl=False)


def print_assumptions(assumptions: Sequence[Assumption], err: bool = False, verbose: bool = False) -> None:
    """A script can have dozens of `${X:-y}`, so those share a line unless `verbose`."""
    unset = [] if verbose else [f"`{assumption.unset}`" for assumption in assumptions if assumption.unset]
    lines = []
    if len(unset) > 1:
        more = f" and {len(unset) - _VARIABLES_SHOWN} more" if len(unset) > _VARIABLES_SHOWN else ""
        lines.append(f"{', '.join(unset[:_VARIABLES_SHOWN])}{more} are unset, so their defaults apply (see --env)")
        assumptions = [assumption for assumption in assumptions if not assumption.unset]
    for message, position, _ in assumptions:
        lines.append(f"{message} ({position.file}:{position.line})" if position else message)
    for line in lines:
        click.echo(dim(f"assumed: {line}"), err=err)


def _diagnostic_text(diagnostic: Diagnostic, sources: Mapping[str, Source]) -> str:
    colour, position = _COLOURS[diagnostic.severity], diagnostic.position
    lines = [f"{bold(f'{diagnostic.severity}[{diagnostic.code}]', colour)}: {bold(diagnostic.message)}"]
    margin = " " * len(str(position.line)) if position else ""
    if position:
        lines.append(f"{margin}{_frame('-->')} {printable(str(position))}")
        if (line := line_at(position, sources)) and line.strip():
            before, marked, after = _excerpt(line, position)
            carets = bold("^" * max(1, _width(marked)), colour)
            lines += [
                _frame(f"{margin} |"),
                f"{_frame(f'{position.line} |')} {before}{marked}{after}",
                f"{_frame(f'{margin} |')} {' ' * _width(before)}{carets}",
            ]
    if diagnostic.help:
        lines.append(f"{margin} {_frame('=')} {labelled('help', diagnostic.help)}")
    return "\n".join([*lines, ""])


def _excerpt(line: str, position: Position) -> tuple[str, str, str]:
    """The text before, at and after a position, cut down around it if the line is long."""
    start = position.column - 1
    before, marked, after = line[:start], line[start : start + position.length], line[start + position.length :]
    if len(line) > _EXCERPT_WIDTH:
        before = before if len(before) <= 30 else f"…{before[-30:]}"
        marked, after = (marked, after) if len(marked) <= 100 else (marked[:100], "…")
        after = after if len(after) <= 30 else f"{after[:30]}…"
    before, marked, after = (printable(part.replace("\t", "    ")) for part in (before, marked, after))
    return before, marked, after


def _width(text: str) -> int:
    return sum(2 if east_asian_width(char) in "WF" else 1 for char in text)


def _frame(text: str) -> str:
    return bold(text, "blue")
