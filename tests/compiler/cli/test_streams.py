"""Colour on terminals, and quiet in pipes."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.compiler.cli.jobs import answer, write_script
from tests.compiler.cli.terminal import VERLC, screen_of

STYLE = re.compile(r"\x1b\[[0-9;]*m")
# The last prints an error.
COLOURED = [["lint", "run.sh"], ["lint", "-v", "run.sh"], ["rules"], ["explain", "no-such-rule"]]
BAR = """
from contextlib import ExitStack
from verlc.cli.progress import TerminalProgress
with ExitStack() as stack:
    TerminalProgress(True, stack).begin(4, 2)
"""


@pytest.fixture(autouse=True)
def _script(verlc):
    write_script("trainer.nnode=${NODES:-2}")


def run(words, variables=None, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    return subprocess.run([*VERLC, *words], env=os.environ | (variables or {}), text=True, check=False, **streams)


@pytest.mark.parametrize("words", COLOURED[::3], ids=" ".join)
def test_a_terminal_has_colour_unless_it_is_turned_off(words):
    coloured = screen_of([*VERLC, *words], NO_COLOR="")
    assert STYLE.search(coloured)
    assert screen_of([*VERLC, *words], NO_COLOR="1", FORCE_COLOR="1") == STYLE.sub("", coloured)
    assert screen_of([*VERLC, *words], TERM="dumb") == STYLE.sub("", coloured)


def test_lint_colours_a_pipe_only_when_forced():
    forced = run(COLOURED[0], {"FORCE_COLOR": "1"}).stdout
    assert "\x1b[31m" in forced
    assert "\x1b[2massumed" in forced
    assert run(COLOURED[0], {"FORCE_COLOR": "0"}).stdout == STYLE.sub("", forced)


@pytest.mark.parametrize("words", [*COLOURED[1:], ["profiles", "list"]], ids=" ".join)
def test_so_does_every_verb(verlc, monkeypatch, words):
    plain = verlc(*words).output
    monkeypatch.setenv("FORCE_COLOR", "1")
    forced = verlc(*words).output
    assert plain == STYLE.sub("", forced) != forced
    assert "\x1b" not in verlc(*words, "--json").stdout


def test_the_progress_bar_follows_no_color():
    assert STYLE.search(screen_of([sys.executable, "-c", BAR]))
    plain = screen_of([sys.executable, "-c", BAR], NO_COLOR="1")
    assert ("2/4" in plain, STYLE.search(plain)) == (True, None)


@pytest.mark.parametrize(
    "words",
    [["lint", "run.sh"], ["lint", "--json", "missing.sh"], ["resolve", "--profile", "verl"], ["--help"]],
    ids=" ".join,
)
def test_a_reader_that_has_gone_is_no_error_to_report(words):
    analysis, writing = os.pipe()
    os.close(analysis)
    with os.fdopen(writing) as pipe:
        done = run(words, stdout=pipe)
    assert (done.returncode, done.stderr) == (141, "")


def test_head():
    script = 'PYTHONUNBUFFERED= "$@" resolve --json run.sh 2>&1 | head -n 1; echo "${PIPESTATUS[0]}"'
    write_script()
    done = subprocess.run(["bash", "-c", script, "bash", *VERLC], capture_output=True, text=True, check=False)
    assert (done.stdout, done.stderr) == ("{\n141\n", "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("words", [["lint", "run.sh"], ["profiles", "list", "--json"]], ids=" ".join)
def test_a_full_disk_is_an_error(words):
    with Path("/dev/full").open("w") as full:
        done = run(words, stdout=full)
    assert (done.returncode, done.stderr) == (2, "error: No space left on device\n")


def test_closed_streams_leave_the_exit_status():
    command = ["bash", "-c", '"$@" lint "$0" >&- 2>&-', write_script(), *VERLC]
    assert subprocess.run(command, check=False).returncode == 0


def test_a_failure_of_the_system_is_an_error_document_too(verlc, monkeypatch):
    def refuse():
        raise PermissionError(13, "Permission denied", "rules")

    monkeypatch.setattr("verlc.tools.explain.rules.all_rules", refuse)
    result = verlc("rules", "--json")
    assert (result.exit_code, answer(result)["error"]["message"]) == (2, "rules: Permission denied")
