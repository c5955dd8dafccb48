"""Quick fixes: the edits of `lint --fix`, each linted before it is offered."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from lsprotocol import types
from pygls.workspace import PositionCodec

from verlc.core.caching import start_run
from verlc.core.diagnostics import Diagnostic
from verlc.core.source import Source, unsaved
from verlc.lint.fix import edits_for, fix_all, fix_kind
from verlc.lint.fix.edits import applied
from verlc.lint.fix.harm import does_harm
from verlc.lsp.buffers import Buffer
from verlc.lsp.checking import lint
from verlc.lsp.problems import EditorDiagnostic
from verlc.lsp.text import BOM, EditorText
from verlc.lsp.workspace import Workspace

FIX_ALL = "source.fixAll.verlc"

# Each costs a check, and a selection may span the whole file.
_MAX_FIXES = 8


class Actions(NamedTuple):
    workspace: Workspace
    codec: PositionCodec
    versioned: bool
    """Whether the editor can refuse an edit that was made for an older text."""

    def offer(
        self, buffer: Buffer, problems: Sequence[EditorDiagnostic], params: types.CodeActionParams
    ) -> Iterator[types.CodeAction]:
        only, first, last = params.context.only, params.range.start.line, params.range.end.line
        if _is_wanted(types.CodeActionKind.QuickFix.value, only):
            near = [problem for problem in problems if first <= problem.shown.range.start.line <= last]
            yield from filter(None, map(self._quick_fix, near[:_MAX_FIXES]))
        # Some editors ask whenever the cursor moves, only to show a light bulb.
        is_idle = params.context.trigger_kind == types.CodeActionTriggerKind.Automatic and not only
        if _is_wanted(FIX_ALL, only) and not is_idle and (action := self._fix_all(buffer)):
            yield action

    def _quick_fix(self, problem: EditorDiagnostic) -> types.CodeAction | None:
        report, found = self.workspace.reports[problem.job], problem.found
        if not (report.job and report.result):
            return None
        with self.workspace.entered(problem.job):
            edits = edits_for(found, report.job)
            texts = {
                os.path.realpath(file): applied(Source.read(file).text, (e for e in edits if e.file == file))
                for file in {edit.file for edit in edits}
            }
            if (change := self._change(texts)) is None:
                return None
            with unsaved(texts):
                start_run()
                is_harmful = does_harm(report.result, lint(problem.job.name), [found.fix] if found.fix else [])
            start_run()
        if is_harmful:
            return None
        is_safe = all(edit.safe for edit in edits)
        title = report.job.secrets.mask(_title(found)) + ("" if is_safe else " (unsafe)")
        return types.CodeAction(title, types.CodeActionKind.QuickFix, [problem.shown], is_safe, edit=change)

    def _fix_all(self, buffer: Buffer) -> types.CodeAction | None:
        report = self.workspace.reports.get(buffer)
        if not (report and report.job and self.workspace.is_checked_alone(buffer)):
            return None
        with self.workspace.entered(buffer):
            if all(fix_kind(found, report.job) != "safe" for found in report.diagnostics):
                return None
            change = self._change(fix_all(partial(lint, buffer.name), unsafe=False, advice=False).texts)
            start_run()
        return types.CodeAction("Make all of verlc's safe fixes", FIX_ALL, edit=change) if change else None

    def _change(self, texts: Mapping[str, str]) -> types.WorkspaceEdit | None:
        changes = []
        for path, wanted in texts.items():
            buffer = self.workspace.buffer_at(path)
            text = buffer.text if buffer else EditorText(Source.read(path).text.removeprefix(BOM), self.codec)
            if edits := text.edits_to(wanted if text.content.startswith(BOM) else wanted.removeprefix(BOM)):
                changes.append((self.workspace.uri_of(path), buffer.version if buffer else None, edits))
        if not changes:
            return None
        if not self.versioned:
            return types.WorkspaceEdit({uri: edits for uri, _, edits in changes})
        document = types.OptionalVersionedTextDocumentIdentifier
        return types.WorkspaceEdit(
            document_changes=[types.TextDocumentEdit(document(uri, version), edits) for uri, version, edits in changes]
        )


def _is_wanted(kind: str, only: Sequence[types.CodeActionKind | str] | None) -> bool:
    names = (each.value if isinstance(each, types.CodeActionKind) else each for each in only or ())
    return not only or any(f"{kind}.".startswith(f"{name}.") for name in names)


def _title(found: Diagnostic) -> str:
    if found.fix is None:
        return f"Fix {found.code}"
    action, key, to, _ = found.fix
    return {"rename": f"Change {key} to {to}", "set": f"Set {key} to {to}", "remove": f"Remove {key}"}[action]
