"""Notes commands that are assignments with a space beside the `=`."""

import re
from collections.abc import Sequence

from verlc.core.source import Position
from verlc.frontend.shell import builtins, syntax
from verlc.frontend.shell.assignments import Binding
from verlc.frontend.shell.evaluation import SpacedAssignment
from verlc.frontend.shell.scanner import NAME
from verlc.frontend.shell.simple_parser import DECLARATIONS
from verlc.frontend.shell.state import Shell
from verlc.frontend.shell.syntax import Assignment, ShellWord
from verlc.frontend.shell.values import BARE, Piece, Value
from verlc.frontend.shell.variables import UNSET

_NO_COMMAND = r"-?\.?\d[\d.e+-]*|True|False|None|null|\[.+\]|\S+\.(?:parquet|jsonl?|ya?ml)"


def is_spaced_assignment(shell: Shell, command: syntax.Simple, expanded: Sequence[Value | Binding]) -> bool:
    """Whether the command is certainly one, and so need not run. One that only may be is noted too."""
    match command.assignments, command.words:
        case [], [ShellWord(plain=str(name)) as first, ShellWord(parts=[Piece(text, mode), *_]), *_] if (
            text[:1] == "=" and mode == BARE
        ):
            if re.fullmatch(NAME, name) and name not in shell.functions and name not in builtins.BUILTINS:
                return _failed(shell, name, first.position, f"with a space before `=`, bash runs `{name}` as a command")
        case [Assignment(name, None, False, ShellWord(parts=[]), position)], [ShellWord()]:
            cause = "with a space after `=`, bash runs the value as a command"
            if isinstance(value := expanded[0], Value) and re.fullmatch(_NO_COMMAND, value.text[:300]):
                return _failed(shell, name, position, cause)
            # `X= command` is also how one clears X for a command. Later uses of X tell which it is.
            if isinstance(value, Value) and not _is_known_command(shell, value.text):
                spaced = SpacedAssignment(cause, certain=False, stops=False)
                shell.evaluation.spaced_assignments.setdefault((name, position), spaced)
        case [], [ShellWord(plain=declaration), first, ShellWord() as second, *_] if declaration in DECLARATIONS:
            return _in_declaration(shell, first, second, f"with a space beside `=`, `{declaration}` refuses the value")
    return False


def _is_known_command(shell: Shell, text: str) -> bool:
    is_script = text.startswith("./") or text.endswith((".sh", ".py")) or "/bin/" in text
    return is_script or text in shell.functions or (text in builtins.BUILTINS and text not in ("true", "false"))


def _in_declaration(shell: Shell, first: ShellWord | Assignment, second: ShellWord, cause: str) -> bool:
    start = second.parts[0].text if second.parts and isinstance(second.parts[0], Piece) else ""
    match first:
        case ShellWord(plain=str(name)) if start.startswith("=") and re.fullmatch(NAME, name):
            return _failed(shell, name, first.position, cause)
        case Assignment(name, None, False, ShellWord(parts=[]), position) if start:
            if not re.match(rf"{NAME}(?:$|\+?=|\[)", start):
                return _failed(shell, name, position, cause)
    return False


def _failed(shell: Shell, name: str, position: Position, cause: str) -> bool:
    """The variable becomes an unknown, which shows where it is used and causes no further fault."""
    spaced = SpacedAssignment(cause, certain=True, stops="errexit" in shell.options and not shell.testing)
    shell.evaluation.spaced_assignments.setdefault((name, position), spaced)
    if "r" not in (shell.variables.get(name) or UNSET).flags:
        shell.store(name, Value(shell.unknown(name, f"${{{name}}}")), position)
    return True
