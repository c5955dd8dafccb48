"""Evaluates a text as a script: the file itself, `source`, `eval`, and a `bash` that it starts."""

from __future__ import annotations

import os.path
import re
from collections.abc import Sequence

from verlc.errors import InputError
from verlc.shell import faults
from verlc.shell.parser import parse
from verlc.shell.state import Call, ExpansionError, Jump, Shell, Stop
from verlc.shell.syntax import Program
from verlc.shell.values import Lines, Value
from verlc.shell.variables import UNSET, indexed
from verlc.source import Source
from verlc.unknown import is_unknown


def run_source(shell: Shell, source: Source) -> int:
    shell.evaluation.reading.sources[source.name] = source
    shell.budget.spend(len(source.text) // 128 + source.text.count("\n") // 16)
    text = faults.clean_text(source, shell.evaluation)
    if source not in shell.evaluation.parsed:
        shell.evaluation.parsed[source] = parse(text, Lines(source.name, text), shell.budget)
    return _run_program(shell, shell.evaluation.parsed[source])


def _run_text(shell: Shell, code: Value) -> int:
    shell.budget.spend(len(code.text) // 128)
    return _run_program(shell, parse(code.text, code, shell.budget))


def _run_program(shell: Shell, program: Program) -> int:
    status = 0
    for index, line in enumerate(program.lines, 1):
        try:
            status = shell.run(shell, line)
        except ExpansionError as error:
            shell.evaluation.report(faults.EXPANSION_ERROR.at(error.position, error.message, help=error.help))
            status = shell.status = 1
        except Stop as stop:
            if stop.replaced and index < len(program.lines):
                faults.report_lost_overrides(shell, program.lines[index].commands[:1])
            if stop.status == 0 and index == len(program.lines):
                stop.diagnostic = None
            raise
    if fault := program.error:
        shell.evaluation.report(faults.SYNTAX_ERROR.at(fault.position, fault.message, help=fault.help))
        return 2
    return status


def run_eval(shell: Shell, call: Call) -> int:
    code = Value.joined(call.words[1:], call.position, " ")
    shell.budget.hold_text(len(code.text))
    if code.text.strip() in shell.unknowns:
        shell.evaluation.lose_track("`eval` runs text that is unknown", call.position)
        return 0
    return _run_text(shell, code)


def _load(shell: Shell, name: Value) -> Source | Value | None:
    """A script on disk, or one that this script has written; None if it cannot be read."""
    path = shell.path(name.text)
    if (written := shell.evaluation.files.get(path)) is not None:
        known = all(isinstance(chunk, str) for chunk in written)
        return Value(shell.text_of(written), name.position) if known else None
    if is_unknown(path) or not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        return None
    shell.budget.spend(20)
    try:
        text = Source.read(path).text
    except InputError:
        return None
    return Source(name.text if shell.directory == shell.evaluation.directory else path, text)


def _run_loaded(shell: Shell, script: Source | Value) -> int:
    return run_source(shell, script) if isinstance(script, Source) else _run_text(shell, script)


def run_sourced(shell: Shell, call: Call) -> int:
    if len(call.words) < 2:
        return 2
    name, *arguments = call.words[1:]
    if (script := _load(shell, name)) is None:
        shell.evaluation.lose_track(f"`{shell.describe(name.text)}` cannot be read", call.position)
        return 0
    table = shell.variables.table
    saved, outer = (shell.arguments, shell.shifted), table.get("BASH_SOURCE", UNSET)
    table["BASH_SOURCE"] = indexed(name.text, *(value.text for value in outer.elements().values()))
    if arguments:
        shell.arguments, shell.shifted = arguments, None
    shell.sourcing += 1
    try:
        return _run_loaded(shell, script)
    except Jump as jump:
        if jump.kind != "return":
            raise
        return jump.number
    finally:
        shell.sourcing -= 1
        table["BASH_SOURCE"] = outer
        if arguments:
            shell.arguments, shell.shifted = saved


def run_new_shell(shell: Shell, call: Call) -> int | None:
    """`bash -c TEXT`, `bash FILE`, `bash <<EOF` or `./FILE.sh`. None if the script cannot be read."""
    words = list(call.words if call.name.endswith(".sh") else call.words[1:])
    flags = ""
    while words and re.fullmatch(r"[-+][-\w]*", words[0].text):
        flag = words.pop(0).text
        flags += flag if flag[0] == "-" and flag[:2] != "--" else ""
        words = words[1:] if flag[-1] in "oO" else words
    script: Source | Value | None = None
    if "c" in flags and words:
        script, words = words[0], words[1:]
    elif words and "s" not in flags:
        script = _load(shell, words[0])
    elif 0 in shell.streams:
        script, words = Value(shell.text_of(shell.streams[0]), call.position), [call.words[0], *words]
    if script is None:
        shell.evaluation.assume(f"the script that line {call.position.line} runs cannot be read", call.position)
        return None
    child = _new_shell(shell, words or call.words[:1])
    child.options = frozenset(option for letter, option in (("e", "errexit"), ("u", "nounset")) if letter in flags)
    try:
        return _run_loaded(child, script)
    except Stop as stop:
        return child.ended_by(stop)


def _new_shell(shell: Shell, words: Sequence[Value]) -> Shell:
    """A shell that has only what is exported. `words` are its `$0` and its arguments."""
    variables = shell.variables.copy()
    exported = variables.exported()
    shell.budget.spend(10 + len(variables.table) // 8)
    # A variable that was set without `export` may have come from the caller, and so be exported after all.
    kept = {} if shell.evaluation.may_be_set else dict.fromkeys(variables.table, UNSET)
    variables.table, variables.frames = kept | exported, []
    child = Shell(shell.evaluation, variables, words[0].text, shell.directory, shell.run)
    child.arguments, child.streams, child.functions = list(words[1:]), shell.streams.copy(), shell.functions.copy()
    return child
