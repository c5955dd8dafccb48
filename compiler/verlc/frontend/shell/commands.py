"""Runs a simple command: an assignment, a function, a builtin or a program."""

from verlc.frontend.shell import assignments, builtins, expansion, faults, programs, spacing, syntax
from verlc.frontend.shell.evaluation import HereDocument, Stream
from verlc.frontend.shell.simple_parser import DECLARATIONS
from verlc.frontend.shell.state import Invocation, Jump, Shell, Stop
from verlc.frontend.shell.values import Value
from verlc.frontend.shell.variables import UNSET, Variable, indexed

_KEEPS_TERMINAL = frozenset(("echo", "printf", "cat", "exit", "return", "shift", "local"))
_DEVICES = {"/dev/stdin": 0, "/dev/stdout": 1, "/dev/stderr": 2}


def run_simple(shell: Shell, command: syntax.Simple) -> int:
    shell.substituted = False
    if not command.words:
        return _run_without_words(shell, command)
    words = assignments.expand_all(shell, command.words, globs=False)
    shell.budget.check_items(len(words))
    if not words or (isinstance(words[0], Value) and words[0].text.startswith("__")):
        if faults.report_cut_off(shell, command):
            return 0
    elif spacing.is_spaced_assignment(shell, command, words):
        shell.unknown_command = None
        return int(shell.testing)
    if not words:
        return _run_without_words(shell, command)
    streams = shell.streams
    hidden: dict[str, Variable | None] = {}
    try:
        for assignment in command.assignments:
            binding = assignments.expand(shell, assignment)
            hidden.setdefault(binding.name, shell.variables.table.get(binding.name))
            assignments.declare(shell, "export", [binding])
        if command.redirects:
            shell.streams = redirected_streams(shell, command.redirects)
        values = [word for word in words if isinstance(word, Value)]
        shell.pipe_statuses = []
        if values[0].text in DECLARATIONS:
            shell.unknown_command = None
            return assignments.declare(shell, values[0].text, words[1:])
        if len(words) == 1 and values[0].text == "exec":
            streams = shell.streams
            return 0
        return _dispatch(shell, Invocation(values, command.position, tuple(hidden)))
    finally:
        shell.streams = streams
        shell.variables.restore(hidden)


def _run_without_words(shell: Shell, command: syntax.Simple) -> int:
    for assignment in command.assignments:
        assignments.assign(shell, assignments.expand(shell, assignment))
    if command.redirects:
        redirected_streams(shell, command.redirects)
    shell.unknown_command, shell.pipe_statuses = shell.unknown_command if shell.substituted else None, []
    return shell.status if shell.substituted else 0


def redirected_streams(shell: Shell, redirects: list[syntax.Redirect]) -> dict[int, Stream]:
    """The shell's streams with the redirections in force."""
    streams = shell.streams.copy()
    for redirect in redirects:
        operator, descriptor = redirect.operator, redirect.descriptor
        value = expansion.value_of(shell, redirect.target)
        target = value.text
        shell.budget.spend(2)
        if operator.startswith("<<"):
            document = HereDocument(target)
            document.value = value
            streams[descriptor] = [document, "\n"] if operator == "<<<" else [document]
        elif operator in (">&", "<&") and (target.isdecimal() or target == "-"):
            streams[descriptor] = streams.get(int(target[:9]), []) if target != "-" else []
        elif target in _DEVICES:
            streams[descriptor] = streams.get(_DEVICES[target], [])
        elif operator.startswith("<"):
            streams[descriptor] = shell.read_file(target, redirect.target.position)
        else:
            kept = shell.read_file(target, redirect.target.position) if operator.endswith(">>") else []
            streams[descriptor] = shell.evaluation.files[shell.path(target)] = kept
            if "&" in operator:
                streams[2] = kept
    return streams


def _dispatch(shell: Shell, call: Invocation, *, functions: bool = True) -> int:
    name = call.name
    if name not in ("exit", "return"):
        shell.unknown_command = None
    if functions and name in shell.functions:
        return _call_function(shell, shell.functions[name], call)
    if name not in _KEEPS_TERMINAL:
        # What is printed just before an exit explains it; earlier output does not.
        shell.evaluation.terminal.clear()
    if name in ("command", "builtin", "exec"):
        return _prefixed(shell, call)
    if name in DECLARATIONS:
        return assignments.declare(shell, name, call.words[1:])
    if builtin := builtins.BUILTINS.get(name):
        return builtin(shell, call)
    if faults.is_stray(name):
        faults.broken_continuation(shell.evaluation, [word.text for word in call.words], call.position)
        return 0
    return programs.run_program(shell, call)


def _prefixed(shell: Shell, call: Invocation) -> int:
    options, words = call.split_options(valued="a")
    if "v" in options or "V" in options:
        if not words or (words[0].text not in shell.functions and words[0].text not in builtins.BUILTINS):
            return programs.run_unknown(shell, call)
        shell.write(f"{words[0].text}\n")
        return 0
    if not words:
        return 0
    with shell.budget:
        status = _dispatch(shell, call._replace(words=words), functions=False)
    if call.name == "exec":
        stop = faults.early_exit(shell, status, call.position)
        raise Stop(status, stop.diagnostic if status else None, replaced=True)
    return status


def _call_function(shell: Shell, function: syntax.Function, call: Invocation) -> int:
    variables = shell.variables
    saved = shell.arguments, shell.shifted, shell.loops
    shell.arguments, shell.shifted, shell.loops = list(call.words[1:]), None, 0
    shell.budget.spend(4 + len(variables.frames))
    variables.frames.append({})
    for name, innermost in (("FUNCNAME", function.name), ("BASH_SOURCE", function.position.file)):
        outer = [value.text for value in (variables.get(name) or UNSET).elements().values()]
        variables.make_local(name, indexed(innermost, *outer or ["main"]))
    try:
        with shell.budget:
            return shell.run(shell, function.body)
    except Jump as jump:
        return jump.number
    finally:
        variables.restore(variables.frames.pop())
        shell.arguments, shell.shifted, shell.loops = saved
