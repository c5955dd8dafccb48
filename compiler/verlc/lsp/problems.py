"""Diagnostics in the protocol's terms, gathered by the file that they point into."""

from collections import defaultdict
from typing import NamedTuple

from lsprotocol import types
from pygls.workspace import PositionCodec

from verlc.core.diagnostics import Diagnostic
from verlc.core.source import Position
from verlc.frontend.file_kinds import is_yaml_name
from verlc.lsp.buffers import Buffer
from verlc.lsp.text import BOM, EditorText
from verlc.lsp.workspace import Workspace

_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "info": types.DiagnosticSeverity.Hint,
}


class EditorDiagnostic(NamedTuple):
    found: Diagnostic
    job: Buffer
    """The open file whose check found it."""
    shown: types.Diagnostic


def problems_by_file(workspace: Workspace, codec: PositionCodec) -> dict[str, list[EditorDiagnostic]]:
    """By real path. A fault that several jobs share is there once."""
    problems: dict[str, dict[tuple[object, ...], EditorDiagnostic]] = defaultdict(dict)
    for job, report in workspace.reports.items():
        for found in report.diagnostics if workspace.is_checked_alone(job) else ():
            if found.position and found.position.file in report.real_paths:
                position, path = found.position, report.real_paths[found.position.file]
                saved = report.sources[position.file].text
            else:
                position, path, saved = Position("", 1, 1), job.real_path, job.as_saved
            buffer = workspace.buffer_at(path)
            text = buffer.text if buffer else EditorText(saved.removeprefix(BOM), codec)
            identity = (*position[1:], found.code, found.message)
            if identity not in problems[path]:
                shown = _shown(found, text.range_of(_in_buffer(position, saved, text)), job, path)
                problems[path][identity] = EditorDiagnostic(found, job, shown)
    return {path: list(each.values()) for path, each in problems.items()}


def _in_buffer(position: Position, saved: str, text: EditorText) -> Position:
    """Bash's columns count a byte-order mark and YAML's do not, while a buffer may or may not hold it."""
    if position.line > 1 or not saved.startswith(BOM):
        return position
    shift = text.content.startswith(BOM) - (not is_yaml_name(position.file))
    return position._replace(column=max(1, position.column + shift))


def _shown(found: Diagnostic, span: types.Range, job: Buffer, path: str) -> types.Diagnostic:
    message = f"{found.message}\nhelp: {found.help}" if found.help else found.message
    start = types.Position(0, 0)
    link = types.DiagnosticRelatedInformation(types.Location(job.uri, types.Range(start, start)), "as launched here")
    return types.Diagnostic(
        span,
        # A byte that is not UTF-8 arrives here as a lone surrogate, which some editors refuse.
        message.encode(errors="replace").decode(),
        _SEVERITIES[found.severity],
        found.code,
        source="verlc",
        related_information=None if path == job.real_path else [link],
    )
