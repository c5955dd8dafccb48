"""Checking between two keys: the likely path afresh, and the other sides of branches as they last were.

Each side is another pass over the script, and upstream's own examples have dozens.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from os.path import commonprefix

from verlc.core.diagnostics import Diagnostic
from verlc.frontend.shell import likely_path_only
from verlc.lsp.buffers import Buffer
from verlc.lsp.checking import Report, check


def full_check(buffer: Buffer) -> Report:
    report = check(buffer)
    if report.job and report.job.is_script and report.diagnostics:
        with likely_path_only():
            likely = set(check(buffer).diagnostics)
        report.aside = [found for found in report.diagnostics if found not in likely]
    return report


def draft_check(buffer: Buffer, last: Report) -> Report:
    """`last` is about a script, and may be a draft too."""
    with likely_path_only():
        draft = check(buffer)
    sources = {**last.sources, **(draft.sources or {buffer.name: buffer.source})}
    # An edit may have put a fault on the likely path, where its message names no condition.
    places = {(found.code, found.position) for found in draft.diagnostics}
    report = Report(draft.diagnostics, sources, draft.result, is_draft=True)
    report.aside = [found for found in _moved(last, report) if (found.code, found.position) not in places]
    report.diagnostics = [*draft.diagnostics, *report.aside]
    return report


def _moved(last: Report, new: Report) -> Iterator[Diagnostic]:
    """The findings on lines before or after all that was edited, at their new places."""
    for found in last.aside:
        if found.position is None or found.position.file not in last.sources:
            yield found
            continue
        file, line = found.position[:2]
        before, after = last.sources[file].lines, new.sources[file].lines
        if line <= len(commonprefix([before, after])):  # noqa: RUF071 (these are no paths)
            yield found
        elif len(before) - line < len(commonprefix([before[::-1], after[::-1]])):  # noqa: RUF071
            yield replace(found, position=found.position._replace(line=line + len(after) - len(before)))
