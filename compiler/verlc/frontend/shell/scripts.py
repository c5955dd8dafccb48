"""Finds and evaluates scripts: the file itself, `source`, `eval`, and a `bash` that it starts."""

import os.path
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import PurePosixPath

from verlc.core.errors import InputError
from verlc.core.source import Position, Source
from verlc.core.unknown import PLACEHOLDER, is_unknown
from verlc.frontend.file_kinds import SCRIPT_SUFFIXES, SHELL_SHEBANG
from verlc.frontend.shell import faults, unchecked
from verlc.frontend.shell.evaluation import UnknownOutput
from verlc.frontend.shell.parser import parse
from verlc.frontend.shell.state import SLURM, Invocation, Jump, Shell, Stop
from verlc.frontend.shell.syntax import Command, ExpansionError, ParsedScript
from verlc.frontend.shell.values import LineLocator, Value
from verlc.frontend.shell.variables import UNSET, Variables, indexed

SHELLS = frozenset(("bash", "sh", "dash", "zsh"))


def run_source(shell: Shell, source: Source) -> int:
    shell.evaluation.analysis.sources[source.name] = source
    shell.budget.spend(len(source.text) // 128 + source.text.count("\n") // 16)
    text = faults.clean_text(source, shell.evaluation)
    if "#SBATCH" in text and re.search(r"(?m)^#SBATCH", text) and not shell.sourcing:
        shell.provided += (SLURM, "SLURMD_")
    if source not in shell.evaluation.script.parsed:
        shell.evaluation.script.parsed[source] = parse(text, LineLocator(source.name, text), shell.budget)
    return _run_program(shell, shell.evaluation.script.parsed[source])


def _run_text(shell: Shell, code: Value) -> int:
    shell.budget.spend(len(code.text) // 128)
    if code.text.strip() in shell.unknowns:
        shell.evaluation.note_unread_code("the script runs text that is unknown", code.position)
        unchecked.unknown_code(shell, code.text.strip(), code.position)
        return 0
    return _run_program(shell, parse(code.text, code, shell.budget))


def _run_program(shell: Shell, program: ParsedScript) -> int:
    status = 0
    with shell.budget:
        for index, line in enumerate(program.lines, 1):
            shell.evaluation.commands += 1
            try:
                status = run_list(shell, line)
            except ExpansionError as error:
                shell.evaluation.report(error.diagnostic(faults.EXPANSION_ERROR))
                status = shell.status = 1
            except Stop as stop:
                if stop.replaced and index < len(program.lines):
                    faults.report_lost_overrides(shell, program.lines[index][:1])
                if stop.status == 0 and index == len(program.lines):
                    stop.diagnostic = None
                raise
    if fault := program.error:
        shell.evaluation.report(fault.diagnostic(faults.SYNTAX_ERROR))
        return 2
    return status


def run_list(shell: Shell, commands: list[Command]) -> int:
    status = 0
    for index, command in enumerate(commands, 1):
        try:
            status = shell.run(shell, command)
        except Stop as stop:
            if stop.replaced:
                faults.report_lost_overrides(shell, commands[index : index + 1])
            raise
    return status


def run_eval(shell: Shell, call: Invocation) -> int:
    code = Value.joined(call.words[1:], call.position, " ")
    shell.budget.check_text(len(code.text))
    return _run_text(shell, code)


def _run_loaded(shell: Shell, script: Source | Value) -> int:
    if isinstance(script, Value):
        return _run_text(shell, script)
    shell.evaluation.analysis.called.add(script.name)
    return run_source(shell, script)


def _name_of(shell: Shell, script: Source | Value, written: str) -> str:
    """What `$0` or `BASH_SOURCE` holds. A file that was found elsewhere goes by where it is."""
    if isinstance(script, Value):
        return written
    path = os.path.normpath(PurePosixPath(shell.evaluation.script.directory, script.name))
    return written if shell.path(written) == path else path


def run_sourced(shell: Shell, call: Invocation) -> int:
    if len(call.words) < 2:
        return 2
    name, *arguments = call.words[1:]
    if (script := load(shell, name, call.position)) is None:
        unchecked.unread_source(shell, name, call.position)
        return 0
    table = shell.variables.table
    saved, outer = (shell.arguments, shell.shifted), table.get("BASH_SOURCE", UNSET)
    callers = [value.text for value in outer.elements().values()]
    table["BASH_SOURCE"] = indexed(_name_of(shell, script, name.text), *callers)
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


def run_file(shell: Shell, call: Invocation) -> int | None:
    """A command that may be a script's path. None if it is not, or cannot be read."""
    script = load(shell, call.words[0], call.position)
    if script is None and call.name.endswith(SCRIPT_SUFFIXES):
        unchecked.unread_script(shell, call.words[0], call.position)
    # Bash runs a text file without a `#!` line itself.
    is_bash = script and re.match(f"(?!#!)|{SHELL_SHEBANG}", script.text)
    return run_child(shell, script, call.words) if script and is_bash else None


def run_new_shell(shell: Shell, call: Invocation) -> int | None:
    """`bash -c TEXT`, `bash FILE` or `bash <<EOF`. None if the script cannot be read."""
    words = list(call.words[1:])
    flags = ""
    while words and re.fullmatch(r"[-+][-\w]*", words[0].text):
        flag = words.pop(0).text
        flags += flag if flag[0] == "-" and flag[:2] != "--" else ""
        words = words[1:] if flag[-1] in "oO" else words
    if "n" in flags:
        return None
    if "c" in flags and words:
        return run_child(shell, words[0], words[1:] or call.words[:1], flags)
    if not words or "s" in flags:
        return run_input(shell, call, [call.words[0], *words], flags)
    if script := load(shell, words[0], call.position):
        return run_child(shell, script, words, flags)
    unchecked.unread_script(shell, words[0], call.position)
    return None


def run_input(shell: Shell, call: Invocation, words: Sequence[Value], flags: str = "") -> int | None:
    """Run the script that comes on standard input."""
    if (stream := shell.streams.get(0)) is None:
        return None
    match stream:
        case [UnknownOutput(command=command)] if piped := re.fullmatch(r"cat (/\S+)", command):
            return run_file(shell, call._replace(words=[Value(piped[1], call.position), *words[1:]]))
    return run_child(shell, shell.value_of(stream, call.position), words, flags)


def run_child(shell: Shell, script: Source | Value, words: Sequence[Value], flags: str = "") -> int:
    """Run a script in a new shell, which has only what is exported. `words` are its `$0` and its arguments."""
    child = child_of(shell, _name_of(shell, script, words[0].text))
    child.arguments = list(words[1:])
    child.options = frozenset(option for letter, option in (("e", "errexit"), ("u", "nounset")) if letter in flags)
    try:
        with shell.budget:
            return _run_loaded(child, script)
    except Stop as stop:
        return child.ended_by(stop)


def child_of(shell: Shell, name: str) -> Shell:
    shell.budget.spend(10 + len(shell.variables.table) // 8)
    # A variable that was set without `export` may have come from the caller, and so be exported after all.
    unset = {} if shell.evaluation.may_be_set else dict.fromkeys(shell.variables.table, UNSET)
    variables = Variables(unset | shell.variables.exported())
    child = Shell(shell.evaluation, variables, name, shell.directory, shell.run)
    child.streams, child.functions = shell.streams.copy(), shell.functions.copy()
    child.provided, child.make_variables = shell.provided, shell.make_variables
    return child


def load(shell: Shell, name: Value, caller: Position) -> Source | Value | None:
    """A file on disk, or one that this script has written; None if it cannot be read."""
    path = shell.path(name.text)
    if (written := shell.evaluation.files.get(path)) is not None:
        known = all(isinstance(chunk, str) for chunk in written)
        return shell.value_of(written, name.position) if known else None
    if mounted := shell.evaluation.mounted.get(path.rpartition("/")[2]):
        return mounted
    source = find(shell, name.text, caller)
    if source and source.name != _shown(shell, path, caller):
        shell.evaluation.assume(f"`{shell.describe(name.text)}` is taken to be `{source.name}`", caller)
    return source


def find(shell: Shell, name: str, caller: Position) -> Source | None:
    shell.budget.spend(20)
    path = shell.path(name)
    places = chain([path] * (not is_unknown(path)), _other_places(shell, name, caller))
    try:
        return next(
            (Source(_shown(shell, at, caller), Source.read(at).text) for at in places if os.path.isfile(at)), None
        )
    except InputError:
        return None


def _other_places(shell: Shell, name: str, caller: Position) -> Iterator[str]:
    """Scripts are written to be run from their own folder or from one above it, up to the repository's root.

    A cluster or a container has the project under a path of its own, so of such a path the longest tail counts.
    """
    name = name.removeprefix(f"{shell.directory}/")
    if not name.startswith("/") and not is_unknown(name):
        yield from _in_folders_above(shell, name, caller)
    elif not unchecked.sets_up_tools(shell, name):
        *before, known = PLACEHOLDER.split(name)
        parts = known.split("/")[1:]
        # A file's name alone says little, unless nothing but the project's folder can stand before it.
        is_short = len(parts) <= (3 if not before else 2 if "HOME" in before[-1] or "USER" in before[-1] else 1)
        is_below_root = len(before) == 2 and not before[0] and "HOME" not in before[1]
        for at in range(len(parts) - (not is_short)):
            places = _in_folders_above(shell, "/".join(parts[at:]), caller)
            yield from (p for p in places if (is_below_root and not at) or _shown(shell, p, caller) != caller.file)


def _in_folders_above(shell: Shell, name: str, caller: Position) -> Iterator[str]:
    for folder in PurePosixPath(
        os.path.normpath(PurePosixPath(shell.evaluation.script.directory, caller.file))
    ).parents:
        if folder.name:
            yield os.path.normpath(folder / name)
        if os.path.exists(folder / ".git"):
            return


def _shown(shell: Shell, path: str, caller: Position) -> str:
    """A name in the style of the caller's, so that a file has the same one whether it is called or linted."""
    if caller.file.startswith("/"):
        return path
    if caller.file.startswith("../"):
        return os.path.relpath(path, shell.evaluation.script.directory)
    return path.removeprefix(f"{shell.evaluation.script.directory}/")
