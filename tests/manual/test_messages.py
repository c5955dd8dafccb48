"""The commands and options that messages name are there."""

import ast
import re

import pytest

from tests.manual.pages import ROOT
from tests.manual.test_names import COMMANDS, OPTIONS, options_in, options_of

_DATA = ("compiler/**/*.toml", "compiler/**/*.j2", "profiles/*/overlay/**/*.toml", "glossary/*.toml", "rules/*.md")
# `verlc` and a word is a command after a backtick or a prompt, or where an option follows.
_COMMAND = r"(?:(?<=`)|(?<=\$ )|(?<=next: ))verlc ([a-z][^`\n]*)|\bverlc ((?:[a-z-]+ ){1,2}--[^`\n;,]*)"
_ADVICE = r"\b(?:with|pass|use|see|try|raise|another|leave out) `?(--[a-z][a-z-]*)"
_OF_HYDRA = {"--config-name", "--config-path", "--config-dir", "--cfg", "--multirun"}


def _texts():
    for file in (*ROOT.glob("compiler/**/*.py"), *ROOT.glob("runtime/**/*.py")):
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
        parts = {id(part) for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
        for node in nodes:
            if isinstance(node, ast.JoinedStr):
                yield file, "".join(part.value if isinstance(part, ast.Constant) else "X" for part in node.values)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in parts:
                yield file, node.value
    yield from ((file, file.read_text(encoding="utf-8")) for pattern in _DATA for file in ROOT.glob(pattern))


def _commands_in(text):
    return ["".join(found).partition(" -- ")[0] for found in re.findall(_COMMAND, text)]


def _is_real(command):
    words = tuple(command.split())
    verb = next((words[:size] for size in (2, 1) if words[:size] in COMMANDS), None)
    return verb is not None and options_in(command) <= options_of(COMMANDS[verb])


def test_every_command_and_option_in_the_source_exists():
    texts = list(_texts())
    commands = [(file.name, command) for file, text in texts for command in _commands_in(text)]
    assert len(commands) > 50
    assert [pair for pair in commands if not _is_real(pair[1])] == []
    # The remedies for a failed job's log are options of pip, Docker and Ray.
    own = [(file, text) for file, text in texts if file.parent.name != "failures"]
    advised = {(file.name, option) for file, text in own for option in re.findall(_ADVICE, text)}
    assert {pair for pair in advised if pair[1] not in OPTIONS | _OF_HYDRA} == set()


@pytest.mark.parametrize("backend", [[], ["--backend", "verl"]])
def test_a_dry_run_names_the_verb_of_each_option_that_train_lacks(verlc, backend):
    output = verlc("train", "--dry-run", "--model=org/m", "--dataset=org/d", "--reward=math", *backend).output
    assert "--model-config" in output
    assert all(map(_is_real, _commands_in(output)))
    assert options_in(re.sub(r"verlc [a-z][^`\n]*", "", output)) <= options_of(COMMANDS["train",]) | _OF_HYDRA
