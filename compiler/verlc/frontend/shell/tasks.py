"""SkyPilot tasks: a `run:` block of bash, and the variables that it is given."""

import re
from typing import NamedTuple

import yaml

from verlc.core.errors import InputError
from verlc.core.source import Position, Source
from verlc.frontend.launch import TRAINER_SECTIONS, Environment
from verlc.frontend.shell import scripts
from verlc.frontend.shell.state import Shell
from verlc.frontend.shell.values import BARE, LineLocator, Piece, Value
from verlc.frontend.shell.variables import Variable

_CONFIG_KEYS = frozenset(("defaults", "hydra", *TRAINER_SECTIONS))


class Task(NamedTuple):
    run: Value
    variables: dict[str, Value | None]
    """None for one that the caller has to give."""
    directory: str


class _Scalar(NamedTuple):
    """Locates offsets of a scalar's value, from which YAML has taken indentation and quotes."""

    lines: LineLocator
    offsets: list[int]

    def locate(self, start: int, end: int) -> Position:
        last = len(self.offsets) - 1
        return self.lines.locate(self.offsets[min(start, last)], self.offsets[min(max(start, end - 1), last)] + 1)


def tasks_in(source: Source) -> list[Task]:
    """One for each document that has a `run:` command."""
    text = source.text.removeprefix("\ufeff").replace("\r\n", "\n")
    try:
        # YAML allows no stray bytes, even in a comment.
        documents = list(yaml.compose_all(re.sub("[\udc80-\udcff]", "?", text), yaml.SafeLoader))
    except (yaml.YAMLError, RecursionError) as error:
        if not re.search(r"(?m)^run: *[|>]", text):
            return []
        mark = getattr(error, "problem_mark", None)
        place = f" on line {mark.line + 1}" if mark else ""
        raise InputError(f"{source.name} is not valid YAML{place}", "check its indentation and quotes") from None
    lines = LineLocator(source.name, text)
    return [task for document in documents if (task := _task(_entries(document), text, lines))]


def _entries(node: yaml.Node | None) -> dict[str, yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        return {}
    return {key.value: value for key, value in node.value if isinstance(key, yaml.ScalarNode)}


def _task(entries: dict[str, yaml.Node], text: str, lines: LineLocator) -> Task | None:
    run = _value(entries.get("run"), text, lines)
    if run is None or entries.keys() & _CONFIG_KEYS:
        return None
    variables = {name: _value(node, text, lines) for name, node in _entries(entries.get("envs")).items()}
    # A secret stays unknown even if the file spells it out.
    variables |= dict.fromkeys(_entries(entries.get("secrets")))
    folder = _value(entries.get("workdir"), text, lines)
    return Task(run, variables, folder.text if folder and not folder.text.startswith("~") else ".")


def _value(node: yaml.Node | None, text: str, lines: LineLocator) -> Value | None:
    if not isinstance(node, yaml.ScalarNode) or node.tag.endswith(":null"):
        return None
    at, end = node.start_mark.index, node.end_mark.index
    if node.style in ("|", ">"):
        at = text.find("\n", at, end) + 1 or end
    elif node.style:
        at += 1
    offsets = []
    for character in node.value:
        found = -1 if character.isspace() else text.find(character, at, min(end, at + 1000))
        offsets.append(at if found < 0 else found)
        at = at if found < 0 else found + 1
    scalar, length = _Scalar(lines, [*offsets, at]), len(node.value)
    return Value(node.value, scalar.locate(0, length), None, [Piece(node.value, BARE, scalar, 0, length)])


def run_task(shell: Shell, task: Task, given: Environment) -> None:
    """The task runs on another machine, so of this process's variables it gets only those that it asks for."""
    node = shell.fork()
    node.provided += ("SKYPILOT_",)
    node.directory = shell.path(task.directory)
    for name, value in task.variables.items():
        if name in given.variables and (value is None or not given.complete):
            node.variables.table[name] = Variable(Value(given.variables[name]), "x")
        elif value is None:
            node.variables.table.pop(name, None)
        else:
            node.variables.table[name] = Variable(value, "x", value.position)
    scripts.run_child(node, task.run, [Value("bash"), *shell.arguments])
