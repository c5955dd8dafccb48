import os
import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from verlc.core.unknown import Unknowns
from verlc.frontend.quoting import join_command, quote_word

SHELL_SYNTAX = st.sampled_from([*"'\"\\$`!*?[]{}()<>|&;#~= \t\n\r", "a.b=", "$(id)", "${HOME}", "\udcff", "é", "\x1b"])
WORDS = st.lists(SHELL_SYNTAX | st.characters(codec="utf-8", exclude_characters="\0"), max_size=8).map("".join)


def split_by_bash(command, **variables):
    script = f'show() {{ printf "%s\\0" "$@"; }}\n{command}'
    output = subprocess.check_output(["bash", "-c", script], env={"PATH": os.environ["PATH"], **variables})
    return [word.decode("utf-8", "surrogateescape") for word in output.split(b"\0")[:-1]]


def as_bytes(words):
    return [word.encode("utf-8", "surrogateescape") for word in words]


@settings(max_examples=150)
@given(st.lists(WORDS, min_size=1, max_size=20), st.booleans())
def test_bash_splits_the_command_back_into_its_words(words, multiline):
    command = join_command(["show"], words, {}, multiline=multiline)
    assert as_bytes(split_by_bash(command)) == as_bytes(words)
    assert command.count("\n") == (len(words) if multiline else 0)


@settings(max_examples=60)
@given(WORDS, WORDS, WORDS)
def test_an_unknown_gets_its_expression_back(before, value, after):
    unknowns = Unknowns()
    word = f"key={before}{unknowns.add('X', '${X}')}{after}"
    found = split_by_bash(f"show {quote_word(word, unknowns)}", X=value)
    assert as_bytes(found) == as_bytes([f"key={before}{value}{after}"])


def test_an_interpreter_with_an_equals_sign_is_not_an_assignment(tmp_path):
    program = tmp_path / "py=3"
    program.write_text('#!/bin/sh\nprintf "ran\\0"')
    program.chmod(0o755)
    command = join_command(["py=3", "true"], [], {}, multiline=False)
    assert split_by_bash(f"PATH={tmp_path}:$PATH; {command}") == ["ran"]
