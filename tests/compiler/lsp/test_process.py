"""The server as a program: how it starts, what it agrees with the editor, and how it ends."""

import gc
import json
import os
import pty
import subprocess
import sys
import weakref
from pathlib import Path

from lsprotocol import types

from tests.compiler.lsp.client import Editor, script
from verlc.lsp.caches import Caches
from verlc.tools.explain.stock import find_key
from verlc.upstream.profiles import Profile, load_profile
from verlc.upstream.profiles.forks import _profile

COMMAND = [sys.executable, "-m", "verlc", "lsp"]


def test_an_editor_with_utf8_columns_and_little_else(tmp_path):
    general = types.GeneralClientCapabilities(position_encodings=["utf-8"])
    editor = Editor(tmp_path, types.ClientCapabilities(general=general))
    try:
        editor.open("train.sh", script("trainer.project_name=é😀 trainer.nnode=1"))
        (found,) = (found for found in editor.pushed("train.sh") if found.code == "unknown-key")
        (action,) = editor.actions("train.sh").values()
    finally:
        ending = editor.quit(politely=False)
    assert editor.server.position_encoding == "utf-8"
    assert editor.marked("train.sh", found.range) == "trainer.nnode"
    assert "é😀 trainer.nnodes=1" in editor.edited("train.sh", action.edit.changes[editor.uri("train.sh")])
    assert editor.registrations == []
    assert ending == (1, "")


def test_a_check_that_breaks_is_reported_once_without_the_text_and_the_server_goes_on(tmp_path):
    program = """
from verlc.__main__ import run
from verlc.lsp import checking
check = checking.check
checking.check = lambda buffer: {}[buffer.as_saved] if "hunter2" in buffer.as_saved else check(buffer)
run()
"""
    editor, seen = Editor(tmp_path, program=("-c", program)), []
    try:
        editor.open("train.sh", "")
        for last in ("data.seed=1", "hunter2", "hunter22", "data.seed=2"):
            editor.change("train.sh", script("trainer.nnode=1", last))
            seen.append(editor.faults("train.sh"))
    finally:
        ending = editor.quit()
    (message,) = editor.messages
    assert "could not check train.sh (KeyError" in message
    assert "hunter2" not in message
    assert seen == [["unknown-key"], [], [], ["unknown-key"]]
    assert ending == (0, "")


def test_json_gives_a_command_that_serves_and_prints_only_messages(verlc):
    argv = json.loads(verlc("lsp", "--json").stdout)["argv"]
    body = b'{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"capabilities": {}, "processId": null}}'
    done = subprocess.run(argv, input=b"Content-Length: %d\r\n\r\n%s" % (len(body), body), capture_output=True)
    header, _, answer = done.stdout.partition(b"\r\n\r\n")
    assert header.startswith(b"Content-Length: %d\r\n" % len(answer))
    assert json.loads(answer)["result"]["serverInfo"]["name"] == "verlc"
    assert done.stderr == b""


def test_a_terminal_is_refused_unless_stdio_is_given():
    def at_a_terminal(*options):
        keyboard, terminal = pty.openpty()
        try:
            os.write(keyboard, b"\x04")
            return subprocess.run([*COMMAND, *options], stdin=terminal, capture_output=True, text=True, timeout=120)
        finally:
            os.close(keyboard)
            os.close(terminal)

    refused = at_a_terminal()
    assert refused.returncode == 2
    assert "set it as your editor's language server" in refused.stderr
    assert at_a_terminal("--stdio").stderr == ""


def test_without_the_extra_the_error_says_how_to_get_it(verlc, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygls", None)
    result = verlc("lsp")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "needs pygls" in result.stderr
    assert "'.[lsp]'" in result.stderr


def test_a_fork_keeps_its_profile_until_it_changes(tmp_path):
    def read(choices):
        return _profile({"base": "verl-0.9.0", "facts": {"choices": choices}, "gaps": []}, tmp_path)

    assert read({"a": 1}) is read({"a": 1})
    assert read({"a": 2}).facts("choices") == {"a": 2}


def test_the_profiles_of_a_fork_that_keeps_changing_are_let_go():
    caches, base, seen = Caches(), load_profile("easyr1"), []
    for _ in range(12):
        fork = Profile("fork", base.folder, {}, base, Path("fork"))
        assert find_key("worker.rollout.n", fork)
        caches.after_check([fork])
        seen.append(weakref.ref(fork))
    gc.collect()
    assert seen[0]() is None
    assert seen[-2]() is not None
