"""Evaluates a text as a script: the file itself, `source`, `eval`, and a `bash` that it starts."""

import posixpath
import re
from collections.abc import Sequence

from verlc.core.source import Source
from verlc.frontend.shell import faults, lookup, unchecked
from verlc.frontend.shell.evaluation import UnknownOutput
from verlc.frontend.shell.parser import parse
from verlc.frontend.shell.state import SLURM, Invocation, Jump, Shell, Stop
from verlc.frontend.shell.syntax import ExpansionError, ParsedScript
from verlc.frontend.shell.values import LineLocator, Value
from verlc.frontend.shell.variables import UNSET, indexed

SHELLS = frozenset(("bash", "sh", "dash", "zsh"))
SUFFIXES = (".sh", ".bash", ".slurm", ".sbatch")


def run_source(shell: Shell, source: Source) -> int:
    shell.evaluation.analysis.sources[source.name] = source
    shell.budget.spend(len(source.text) // 128 + source.text.count("\n") // 16)
    text = faults.clean_text(source, shell.evaluation)
    if "#SBATCH" in text and re.search(r"(?m)^#SBATCH", text) and not shell.sourcing:
        shell.provided += (SLURM, "SLURMD_")
    if source not in shell.evaluation.parsed:
        shell.evaluation.parsed[source] = parse(text, LineLocator(source.name, text), shell.budget)
    return _run_program(shell, shell.evaluation.parsed[source])


def _run_text(shell: Shell, code: Value) -> int:
    shell.budget.spend(len(code.text) // 128)
    if code.text.strip() in shell.unknowns:
        shell.evaluation.note_unread_code("the script runs text that is unknown", code.position)
        unchecked.unknown_code(shell, code.text.strip(), code.position)
        return 0
    return _run_program(shell, parse(code.text, code, shell.budget))


def _run_program(shell: Shell, program: ParsedScript) -> int:
    status = 0
    for index, line in enumerate(program.lines, 1):
        try:
            status = shell.run(shell, line)
        except ExpansionError as error:
            shell.evaluation.report(error.diagnostic(faults.EXPANSION_ERROR))
            status = shell.status = 1
        except Stop as stop:
            if stop.replaced and index < len(program.lines):
                faults.report_lost_overrides(shell, program.lines[index].commands[:1])
            if stop.status == 0 and index == len(program.lines):
                stop.diagnostic = None
            raise
    if fault := program.error:
        shell.evaluation.report(fault.diagnostic(faults.SYNTAX_ERROR))
        return 2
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
    path = posixpath.normpath(posixpath.join(shell.evaluation.directory, script.name))
    return written if shell.path(written) == path else path


def run_sourced(shell: Shell, call: Invocation) -> int:
    if len(call.words) < 2:
        return 2
    name, *arguments = call.words[1:]
    if (script := lookup.load(shell, name, call.position)) is None:
        unchecked.unread_source(shell, name, call.position)
        return 0
    table = shell.variables.table
    saved, outer = (shell.arguments, shell.shifted), table.get("BASH_SOURCE", UNSET)
    table["BASH_SOURCE"] = indexed(
        _name_of(shell, script, name.text), *(value.text for value in outer.elements().values())
    )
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
    script = lookup.load(shell, call.words[0], call.position)
    if script is None and call.name.endswith(SUFFIXES):
        unchecked.unread_script(shell, call.words[0], call.position)
    return run_child(shell, script, call.words) if script and lookup.is_shell_script(script.text) else None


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
    if script := lookup.load(shell, words[0], call.position):
        return run_child(shell, script, words, flags)
    unchecked.unread_script(shell, words[0], call.position)
    return None


def run_input(shell: Shell, call: Invocation, words: Sequence[Value], flags: str = "") -> int | None:
    """Run the script that comes on standard input."""
    if (stream := shell.streams.get(0)) is None:
        return None
    if (
        len(stream) == 1
        and isinstance(stream[0], UnknownOutput)
        and (piped := re.fullmatch(r"cat (/\S+)", stream[0].command))
    ):
        return run_file(shell, call._replace(words=[Value(piped[1], call.position), *words[1:]]))
    return run_child(shell, shell.value_of(stream, call.position), words, flags)


def run_child(shell: Shell, script: Source | Value, words: Sequence[Value], flags: str = "") -> int:
    """Run a script in a new shell. `words` are its `$0` and its arguments."""
    child = _new_shell(shell, _name_of(shell, script, words[0].text), words[1:])
    child.options = frozenset(option for letter, option in (("e", "errexit"), ("u", "nounset")) if letter in flags)
    try:
        with shell.budget:
            return _run_loaded(child, script)
    except Stop as stop:
        return child.ended_by(stop)


def _new_shell(shell: Shell, name: str, arguments: Sequence[Value]) -> Shell:
    """A shell that has only what is exported."""
    variables = shell.variables.copy()
    exported = variables.exported()
    shell.budget.spend(10 + len(variables.table) // 8)
    # A variable that was set without `export` may have come from the caller, and so be exported after all.
    kept = {} if shell.evaluation.may_be_set else dict.fromkeys(variables.table, UNSET)
    variables.table, variables.frames = kept | exported, []
    child = Shell(shell.evaluation, variables, name, shell.directory, shell.run)
    child.arguments, child.streams, child.functions = list(arguments), shell.streams.copy(), shell.functions.copy()
    child.provided = shell.provided
    return child
