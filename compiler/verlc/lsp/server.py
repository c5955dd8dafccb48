"""The protocol's messages, and when the checks run. Everything is on one thread, as the compiler expects."""

import asyncio
import logging
import sys
import traceback
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path
from urllib.parse import unquote, urlsplit

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path
from pygls.workspace import PositionCodec

from verlc import __version__
from verlc.lsp.actions import FIX_ALL, Actions
from verlc.lsp.buffers import Buffer
from verlc.lsp.completion import completions
from verlc.lsp.cursor import CursorKey, in_script, in_yaml
from verlc.lsp.launches import context_at
from verlc.lsp.problems import problems_by_file
from verlc.lsp.text import EditorText
from verlc.lsp.upstream_keys import UpstreamKeys
from verlc.lsp.vocabulary import Vocabulary
from verlc.lsp.workspace import Workspace

# Just long enough to read the edits that piled up during a check, so that only the last is checked.
_GATHERING_SECONDS = 0.002
# While keys are being pressed, checks are quick ones and reuse what was read from disk. A pause brings a full one.
_PAUSE_SECONDS = 0.5
_WATCHED = "**/*.{sh,bash,yaml,yml,toml,py}"


class Session:
    def __init__(self, server: LanguageServer) -> None:
        self.is_shut_down = False
        self._server = server
        self._workspace = Workspace()
        self._published: dict[str, tuple[str, int | None, list[types.Diagnostic]]] = {}
        """The URI, version and diagnostics that the editor last got, by real path."""
        self._edited: set[Buffer] = set()
        self._next_check: asyncio.TimerHandle | None = None
        self._next_pause: asyncio.TimerHandle | None = None
        self._completing: Vocabulary | None = None
        self._failures: set[str] = set()

    @property
    def _codec(self) -> PositionCodec:
        return self._server.workspace.position_codec

    def initialized(self, _: types.InitializedParams) -> None:
        self.folders_changed(None)
        supports = self._server.client_capabilities.workspace
        if supports and supports.did_change_watched_files and supports.did_change_watched_files.dynamic_registration:
            options = types.DidChangeWatchedFilesRegistrationOptions([types.FileSystemWatcher(_WATCHED)])
            watch = types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            self._server.client_register_capability(types.RegistrationParams([watch]))

    def shutdown(self, _: None) -> None:
        self.is_shut_down = True
        self._workspace.waiting, self._edited = {}, set()

    def folders_changed(self, _: types.DidChangeWorkspaceFoldersParams | None) -> None:
        known = self._server.workspace
        uris = [folder.uri for folder in known.folders.values()] or [known.root_uri or ""]
        self._workspace.folders = [Path(path) for path in map(to_fs_path, uris) if path]
        self.files_changed(None)

    def files_changed(self, _: types.DidChangeWatchedFilesParams | None) -> None:
        self._workspace.refresh(everything=True)
        self._check_soon()

    def opened(self, params: types.DidOpenTextDocumentParams) -> None:
        document = params.text_document
        if path := self._path_of(document):
            text = EditorText(document.text, self._codec)
            self._workspace.open(buffer := Buffer(document.uri, path, document.language_id, document.version, text))
            self._published.pop(buffer.real_path, None)
            self._check_soon()

    def changed(self, params: types.DidChangeTextDocumentParams) -> None:
        if (buffer := self._workspace.buffers.get(params.text_document.uri)) and params.content_changes:
            buffer.version = params.text_document.version
            buffer.text = EditorText(params.content_changes[-1].text, self._codec)
            self._workspace.touch(buffer)
            self._edited.add(buffer)
            self._check_soon()
            if self._next_pause:
                self._next_pause.cancel()
            self._next_pause = asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self._paused)

    def saved(self, params: types.DidSaveTextDocumentParams) -> None:
        buffer = self._workspace.buffers.get(params.text_document.uri)
        self._workspace.refresh([buffer] if buffer else [], everything=True)
        self._check_soon()

    def closed(self, params: types.DidCloseTextDocumentParams) -> None:
        if buffer := self._workspace.buffers.get(params.text_document.uri):
            self._workspace.close(buffer)
            self._publish()
            self._check_soon()

    def complete(self, params: types.CompletionParams) -> types.CompletionList | None:
        if (found := self._at(params.text_document.uri, params.position, in_full=False)) is None:
            return None
        self._completing = found[-1]
        return types.CompletionList(False, completions(*found))

    def describe(self, item: types.CompletionItem) -> types.CompletionItem:
        """An editor asks only about the item that is highlighted in the latest list."""
        if self._completing and isinstance(item.data, str) and (about := self._completing.about(item.data)):
            item.documentation = types.MarkupContent(types.MarkupKind.Markdown, about)
        return item

    def hover(self, params: types.HoverParams) -> types.Hover | None:
        if (found := self._at(params.text_document.uri, params.position, in_full=True)) is None:
            return None
        buffer, row, cursor, vocabulary = found
        if (text := vocabulary.hover_text(cursor)) is None:
            return None
        span = buffer.text.span(row, cursor.start, cursor.end) if cursor.part == "key" else None
        return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, text), span)

    def act(self, params: types.CodeActionParams) -> list[types.CodeAction]:
        if (buffer := self._checked(params.text_document.uri, in_full=True)) is None:
            return []
        supports = self._server.client_capabilities.workspace
        versioned = bool(supports and supports.workspace_edit and supports.workspace_edit.document_changes)
        problems = problems_by_file(self._workspace, self._codec).get(buffer.real_path, [])
        return list(Actions(self._workspace, self._codec, versioned).offer(buffer, problems, params))

    def _path_of(self, document: types.TextDocumentItem) -> Path | None:
        """None for what is no file of the user's, such as the old side of a diff."""
        uri = urlsplit(document.uri)
        if uri.scheme == "untitled":
            suffix = ".yaml" if document.language_id == "yaml" else ".sh"
            return self._workspace.folder_of(None) / (unquote(uri.path) + suffix)
        path = to_fs_path(document.uri)
        return Path(path) if path else None

    def _at(
        self, uri: str, place: types.Position, *, in_full: bool
    ) -> tuple[Buffer, int, CursorKey, Vocabulary] | None:
        if (buffer := self._checked(uri, in_full=in_full)) is None or buffer.kind == "other":
            return None
        row, column = buffer.text.cursor(place)
        cursor = (in_script if buffer.kind == "script" else in_yaml)(buffer.text.lines, row, column)
        if cursor is None:
            return None
        if buffer.kind == "recipe":
            from verlc.lsp.recipe_keys import RecipeKeys

            return buffer, row, cursor, RecipeKeys()
        context = context_at(self._workspace, buffer, row + 1)
        return context and (buffer, row, cursor._replace(key=buffer.package + cursor.key), UpstreamKeys(context))

    def _checked(self, uri: str, *, in_full: bool) -> Buffer | None:
        """A request is answered from the latest text."""
        if buffer := self._workspace.buffers.get(uri):
            if in_full:
                self._workspace.finish(buffer)
            self._check([buffer, *self._workspace.users_of(buffer)])
        return buffer

    def _paused(self) -> None:
        self._workspace.refresh(self._edited, everything=False)
        self._edited = set()
        self._check_soon()

    def _check_soon(self) -> None:
        if self._next_check:
            self._next_check.cancel()
        if self._workspace.waiting:
            self._next_check = asyncio.get_running_loop().call_later(_GATHERING_SECONDS, self._check_next)

    def _check_next(self) -> None:
        """One at a time, so that an edit or a request need not wait for every open file."""
        self._check(list(self._workspace.waiting)[:1])
        self._check_soon()

    def _check(self, buffers: Iterable[Buffer]) -> None:
        for buffer in [buffer for buffer in buffers if buffer in self._workspace.waiting]:
            try:
                self._workspace.check(buffer)
            except Exception as error:
                self._report_failure(buffer, error)
            self._publish()

    def _publish(self) -> None:
        workspace = self._workspace
        problems = problems_by_file(workspace, self._codec)
        paths = {*problems, *self._published, *(buffer.real_path for buffer in workspace.buffers.values())}
        for path in sorted(paths - workspace.unsettled()):
            buffer, last = workspace.buffer_at(path), self._published.pop(path, None)
            shown = [problem.shown for problem in problems.get(path, ())]
            # The editor may know a file that it has closed by a link's name.
            uri = last[0] if last and not buffer else workspace.uri_of(path)
            if (uri, version := buffer.version if buffer else None, shown) != last:
                self._server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, shown, version))
            if buffer or shown:
                self._published[path] = uri, version, shown

    def _report_failure(self, buffer: Buffer, error: Exception) -> None:
        """Once for each cause, and without the error's own text, which may quote a secret."""
        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
        if cause not in self._failures:
            self._failures.add(cause)
            message = f"verlc could not check {buffer.path.name} ({cause}); `verlc lint` on the file tells more"
            self._server.window_show_message(types.ShowMessageParams(types.MessageType.Error, message))


def serve() -> int:
    """Talk to one editor over standard input and output. The exit status is 1 if it left without a `shutdown`."""
    # pygls logs whole messages, which hold the user's files.
    logging.getLogger("pygls").setLevel(logging.CRITICAL)
    server = LanguageServer("verlc", __version__, types.TextDocumentSyncKind.Full)
    session = Session(server)
    completing = types.CompletionOptions(trigger_characters=[".", "=", "+"], resolve_provider=True)
    acting = types.CodeActionOptions([types.CodeActionKind.QuickFix, FIX_ALL])
    for method, options, handler in (
        (types.INITIALIZED, None, session.initialized),
        (types.SHUTDOWN, None, session.shutdown),
        (types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS, None, session.folders_changed),
        (types.WORKSPACE_DID_CHANGE_WATCHED_FILES, None, session.files_changed),
        (types.TEXT_DOCUMENT_DID_OPEN, None, session.opened),
        (types.TEXT_DOCUMENT_DID_CHANGE, None, session.changed),
        (types.TEXT_DOCUMENT_DID_SAVE, None, session.saved),
        (types.TEXT_DOCUMENT_DID_CLOSE, None, session.closed),
        (types.TEXT_DOCUMENT_COMPLETION, completing, session.complete),
        (types.COMPLETION_ITEM_RESOLVE, None, session.describe),
        (types.TEXT_DOCUMENT_HOVER, None, session.hover),
        (types.TEXT_DOCUMENT_CODE_ACTION, acting, session.act),
    ):
        # pygls marks each handler with attributes, which a bound method cannot take.
        server.feature(method, options)(lambda params, handler=handler: handler(params))
    output = sys.stdout.buffer
    with redirect_stdout(sys.stderr):
        server.start_io(sys.stdin.buffer, output)
    return int(not session.is_shut_down)
