"""Dockerfiles: each `RUN`, and the command that the image starts with."""

import json
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from verlc.core.source import Source
from verlc.frontend.embedded import commands
from verlc.frontend.embedded.located import Located, aligned, of_source, split_words, without
from verlc.frontend.launch import Environment
from verlc.frontend.shell import scripts
from verlc.frontend.shell.state import Shell
from verlc.frontend.shell.values import Value

_HERE_DOCUMENT = r"""(?<!<)<<-?["']?(\w+)["']?"""


class _Stage:
    def __init__(self, shell: Shell, base: "_Stage | None" = None) -> None:
        self.shell: Shell = (base.shell if base else shell).fork()
        self.arguments: set[str] = set()
        """The variables of `ARG`, which last only for the build."""
        self.start: dict[str, list[Located]] = dict(base.start) if base else {}
        """The words of `ENTRYPOINT` and `CMD`."""
        self.is_base = False
        if base:
            base.is_base = True


def run_dockerfile(shell: Shell, source: Source, given: Environment) -> None:
    top = stage = _Stage(shell)
    stages: dict[str, _Stage] = {}
    for name, rest in _instructions(of_source(source)):
        if name == "FROM":
            names = [word.lower() for word in rest.split() if not word.startswith("--")] or [""]
            base = stages.get(names[0])
            stage = stages[names[2] if names[2:] else f"#{len(stages)}"] = _Stage(shell, base)
        elif name in ("ARG", "ENV"):
            _assign(stage, name, rest, top, given)
        elif name == "WORKDIR":
            stage.shell.directory = stage.shell.path(commands.with_variables(stage.shell, rest).strip("\"'"))
        elif name in ("COPY", "ADD"):
            _copy(stage.shell, rest, shell)
        elif name in ("ENTRYPOINT", "CMD"):
            stage.start[name] = _command(rest)
        elif name == "RUN" and commands.may_matter(rest):
            commands.run_words(stage.shell, _command(without(r"\A(?:--\S+\s+)+", rest)), rest.position)
    for stage in stages.values():
        words = [*stage.start.get("ENTRYPOINT", ()), *stage.start.get("CMD", ())]
        if not stage.is_base and commands.may_matter(" ".join(words)):
            for argument in stage.arguments:
                stage.shell.variables.table.pop(argument, None)
            position = next((word.position for word in words if word.position.line), words[0].position)
            commands.run_words(stage.shell, words, position)


def _instructions(text: Located) -> Iterator[tuple[str, Located]]:
    """Unlike bash, Docker lets blanks follow the backslash, and drops comments and empty lines after it."""
    escape = "`" if re.match(r"(?i)(?:#.*\n)*?# *escape *= *`", text) else r"\\"
    continuation = rf"{escape}[ \t]*\n(?:[ \t]*(?:#.*)?\n)*"
    instruction, at = re.compile(rf"(?m)^[ \t]*([A-Za-z]+)((?:{continuation}|.)*)"), 0
    while found := instruction.search(text, at):
        name, rest, at = found[1].upper(), without(continuation, text.group(found, 2)).trimmed(), found.end()
        for delimiter in re.findall(_HERE_DOCUMENT, rest) if name in ("RUN", "COPY", "ADD") else ():
            if end := re.compile(rf"(?m)^\t*{delimiter}$").search(text, at):
                rest, at = rest + text[at : end.end()], end.end()
        yield name, rest


def _command(text: Located) -> list[Located]:
    """A JSON list is the words themselves. Anything else is for a shell."""
    try:
        if isinstance(words := json.loads(text), list) and all(isinstance(word, str) for word in words):
            written = re.finditer(r'"((?:[^"\\]|\\.)*)"', text)
            return [aligned(word, text.group(found, 1)) for word, found in zip(words, written, strict=True)]
    except (ValueError, RecursionError):
        pass
    script = re.fullmatch(rf"(?s){_HERE_DOCUMENT}\n(.*\n)\t*\1", text)
    return [Located("sh"), Located("-c"), text.group(script, 2) if script else text]


def _assign(stage: _Stage, instruction: str, text: Located, top: _Stage, given: Environment) -> None:
    shell, values = stage.shell, {}
    for word in re.finditer(r"""(\w+)(?:=((?:[^\s'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")*)|(\s+\S.*))?""", text):
        name, written = word[1], text.group(word, 2) if word[2] is not None else text.group(word, 3).trimmed()
        if name in given.variables and not given.complete:
            continue
        if word[2] is None and instruction == "ARG":
            if inherited := top.shell.variables.get(name):
                shell.variables.table[name] = inherited
        else:
            expands = not written.startswith("'")
            value = commands.with_variables(shell, written) if expands else written
            values[name] = without(r"""\\(?=["' ])|(?<!\\)\"""" if expands else "'", value)
        stage.arguments = stage.arguments | {name} if instruction == "ARG" else stage.arguments - {name}
    commands.export(shell, values, text.position)


def _copy(shell: Shell, text: Located, host: Shell) -> None:
    """Notes a script that the image has under another name, or that is written in the Dockerfile."""
    if written := re.fullmatch(rf"(?s)(?:--\S+ +)*{_HERE_DOCUMENT} +(\S+)\n(.*\n)\t*\1", text):
        shell.evaluation.mounted[PurePosixPath(written[2]).name] = text.group(written, 3).as_value()
        return
    try:
        paths = [word for word in split_words(text) if not word.startswith("--")]
    except ValueError:
        return
    if len(paths) == 2 and commands.may_matter(paths[0]):
        name = PurePosixPath(paths[0] if paths[1].endswith(("/", ".")) else paths[1]).name
        if script := scripts.load(host, Value(str(paths[0])), text.position):
            shell.evaluation.mounted[name] = script
