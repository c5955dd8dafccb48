"""`lint`'s reports for CI: SARIF and GitHub's workflow commands."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from verlc import __version__
from verlc.cli.output import printable
from verlc.core.diagnostics import Diagnostic
from verlc.core.source import COMMAND_LINE, Position
from verlc.lint.runner import LintRun


def as_sarif(result: LintRun, verbose: bool) -> dict[str, Any]:
    results = [_sarif_result(*pair) for pair in _placed(result) if verbose or pair[0].severity != "info"]
    codes = sorted({each["ruleId"] for each in results})
    rules = [{"id": code, "help": {"text": f"Run `verlc explain {code}`."}} for code in codes]
    run = {
        "tool": {"driver": {"name": "verlc", "version": __version__, "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "results": results,
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def as_github(diagnostics: list[Diagnostic]) -> Iterator[str]:
    for found in diagnostics:
        properties: dict[str, object] = {"title": f"verlc ({found.code})"}
        if place := _place_in_a_file(found):
            end = place.column + place.length
            properties |= {"file": _relative(place.file), "line": place.line, "col": place.column, "endColumn": end}
        listed = ",".join(f"{name}={_escaped(str(value), '%:,')}" for name, value in properties.items())
        yield f"::{'notice' if found.severity == 'info' else found.severity} {listed}::{_escaped(_text(found), '%')}"


def _placed(result: LintRun) -> Iterator[tuple[Diagnostic, Position]]:
    """Code scanning refuses a whole report for one result with no location, so such a result points at the input."""
    for found, path in zip(result.unreadable, result.unreadable_paths, strict=True):
        yield found, Position(path or COMMAND_LINE, 1, 1)
    for job, diagnostics in result.checked:
        launch = job.targets[0].launch.position if len(job.targets) == 1 else None
        start = launch if launch and launch.file != COMMAND_LINE else job.input and Position(job.input, 1, 1)
        for found in diagnostics:
            yield found, _place_in_a_file(found) or start or found.position or Position(COMMAND_LINE, 1, 1)


def _sarif_result(found: Diagnostic, place: Position) -> dict[str, Any]:
    path = _relative(place.file)
    uri = Path(path).as_uri() if Path(path).is_absolute() else quote(os.fsencode(path))
    region = {"startLine": place.line, "startColumn": place.column, "endColumn": place.column + place.length}
    return {
        "ruleId": found.code,
        "level": "note" if found.severity == "info" else found.severity,
        "message": {"text": _text(found)},
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}],
    }


def _place_in_a_file(found: Diagnostic) -> Position | None:
    return found.position if found.position and found.position.file != COMMAND_LINE else None


def _relative(file: str) -> str:
    """Both consumers look a path up from the repository's root, which is where they run verlc."""
    relative = os.path.relpath(file)
    return str(Path(file).resolve()) if relative.startswith("..") else relative


def _text(found: Diagnostic) -> str:
    return f"{found.message}\nhelp: {found.help}" if found.help else found.message


def _escaped(text: str, special: str) -> str:
    """So that no text of the user's can end the command or start another."""
    return "".join(f"%{ord(char):02X}" if char in f"{special}\n" else char for char in printable(text))
