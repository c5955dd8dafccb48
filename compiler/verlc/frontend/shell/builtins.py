"""The builtins that change the shell itself, and the table of all builtins."""

import re
from collections.abc import Callable

from verlc.core.unknown import is_unknown
from verlc.frontend.shell import arithmetic, assignments, conditions, faults, scripts, streams
from verlc.frontend.shell.parameters import OPTION_LETTERS
from verlc.frontend.shell.state import Invocation, Jump, Shell
from verlc.frontend.shell.values import Value


def _count(texts: list[str], default: int) -> int:
    """The numeric argument of `exit`, `return`, `shift`, `break` or `continue`."""
    if not texts:
        return default
    return int(texts[0]) if re.fullmatch(r"[-+]?[0-9]{1,18}", texts[0]) else 1


def _exit(shell: Shell, call: Invocation) -> int:
    raise faults.early_exit(shell, _count(call.arguments, shell.status) % 256, call.position)


def _return(shell: Shell, call: Invocation) -> int:
    if not shell.variables.frames and not shell.sourcing:
        return 2
    shell.unknown_command = shell.unknown_command if len(call.words) == 1 else None
    raise Jump("return", _count(call.arguments, shell.status) % 256)


def _leave_loop(shell: Shell, call: Invocation) -> int:
    if shell.loops:
        raise Jump(call.name, min(_count(call.arguments, 1), shell.loops))
    return 0


def _shift(shell: Shell, call: Invocation) -> int:
    count = _count(call.arguments, 1)
    if count < 0 or (shell.shifted is None and count > len(shell.arguments)):
        return 1
    shell.budget.spend(len(shell.arguments) // 256)
    shell.evaluation.changes += 1
    shell.arguments = shell.arguments[count:]
    shell.shifted = None if shell.shifted is None else shell.shifted + count
    return 0


def _set(shell: Shell, call: Invocation) -> int:
    words = list(call.words[1:])
    replaces = False
    while words and words[0].text.startswith(("-", "+")) and not replaces:
        flag = words.pop(0).text
        replaces = flag == "--" or (flag == "-" and bool(words))
        names = {OPTION_LETTERS[letter] for letter in flag if letter in OPTION_LETTERS}
        if "o" in flag and words:
            names.add(words.pop(0).text)
        shell.options = shell.options | names if flag[0] == "-" else shell.options - names
    if words or replaces:
        shell.arguments, shell.shifted = words, None
        shell.evaluation.changes += 1
    return 0


def _shopt(shell: Shell, call: Invocation) -> int:
    options, words = call.split_options()
    names = {word.text for word in words}
    if "s" in options or "u" in options:
        shell.options = shell.options | names if "s" in options else shell.options - names
        return 0
    return int(not names <= shell.options)


def _change_directory(shell: Shell, target: str, call: Invocation) -> int:
    """Always succeeds, since the folder may exist only on the cluster."""
    shell.store("OLDPWD", Value(shell.directory), call.position)
    shell.directory = shell.path(target)
    shell.budget.check_text(len(shell.directory))
    shell.store("PWD", Value(shell.directory), call.position)
    return 0


def _cd(shell: Shell, call: Invocation) -> int:
    _, words = call.split_options()
    if not words:
        return _change_directory(shell, shell.variables.text("HOME") or shell.unknown("HOME", "${HOME}"), call)
    target = shell.variables.text("OLDPWD", ".") if words[0].text == "-" else words[0].text
    if call.name == "pushd":
        shell.directories += (shell.directory,)
    return _change_directory(shell, target, call)


def _popd(shell: Shell, call: Invocation) -> int:
    if not shell.directories:
        return 1
    target, shell.directories = shell.directories[-1], shell.directories[:-1]
    return _change_directory(shell, target, call)


def _pwd(shell: Shell, call: Invocation) -> int:
    shell.write(f"{shell.directory}\n")
    return 0


def _let(shell: Shell, call: Invocation) -> int:
    numbers = [arithmetic.calculate(shell, word.text, word.position) for word in call.words[1:]]
    return int(not numbers or numbers[-1] == 0)


def _getopts(shell: Shell, call: Invocation) -> int:
    if len(call.words) < 3:
        return 2
    letters, target = call.arguments[:2]
    words = call.words[3:] or shell.arguments
    index = _count([shell.variables.text("OPTIND")], 1) - 1
    text = words[index].text if 0 <= index < len(words) else ""
    argument: Value | None = None
    if finished := text == "--" or len(text) < 2 or text[0] != "-" or is_unknown(text):
        letter, index = "?", index + (text == "--")
    else:
        offset = shell.option_offset if 0 < shell.option_offset < len(text) else 1
        letter, rest = text[offset], words[index].slice(offset + 1, len(text))
        takes_value = f"{letter}:" in letters
        shell.option_offset = offset + 1 if rest.text and not takes_value else 0
        index += not shell.option_offset
        if takes_value and (rest.text or index < len(words)):
            argument, index = (rest, index) if rest.text else (words[index], index + 1)
        elif takes_value or letter not in letters or letter == ":":
            silent = letters.startswith(":")
            letter, argument = ":" if silent and takes_value else "?", Value(letter) if silent else None
    assignments.set_variable(shell, target, Value(letter), call.position)
    shell.store("OPTIND", Value(str(index + 1)), call.position)
    if argument:
        shell.store("OPTARG", argument, call.position)
    else:
        assignments.unset(shell, [Value("OPTARG", call.position)])
    return int(finished)


BUILTINS: dict[str, Callable[[Shell, Invocation], int]] = {
    **dict.fromkeys((":", "true", "trap", "wait", "alias", "unalias", "disown"), lambda shell, call: 0),
    "false": lambda shell, call: 1,
    "exit": _exit,
    "return": _return,
    "break": _leave_loop,
    "continue": _leave_loop,
    "shift": _shift,
    "set": _set,
    "shopt": _shopt,
    "cd": _cd,
    "pushd": _cd,
    "popd": _popd,
    "pwd": _pwd,
    "let": _let,
    "test": conditions.run_bracket,
    "[": conditions.run_bracket,
    "getopts": _getopts,
    "unset": lambda shell, call: assignments.unset(shell, call.words[1:]),
    "eval": scripts.run_eval,
    "source": scripts.run_sourced,
    ".": scripts.run_sourced,
    "echo": streams.echo,
    "printf": streams.printf,
    "read": streams.read,
    "mapfile": streams.mapfile,
    "readarray": streams.mapfile,
}
