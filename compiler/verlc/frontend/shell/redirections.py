"""Redirections. No file is touched: what the script writes is kept in memory, and other files are unknown."""

from collections.abc import Sequence

from verlc.core.source import Position
from verlc.frontend.shell import expansion
from verlc.frontend.shell.evaluation import HereDocument, Stream, UnknownOutput
from verlc.frontend.shell.state import Shell
from verlc.frontend.shell.syntax import Redirect

_DEVICES = {"/dev/stdin": 0, "/dev/stdout": 1, "/dev/stderr": 2}


def applied(shell: Shell, redirects: Sequence[Redirect]) -> dict[int, Stream]:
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
            streams[descriptor] = contents(shell, target, redirect.target.position)
        else:
            kept = contents(shell, target, redirect.target.position) if operator.endswith(">>") else []
            streams[descriptor] = shell.evaluation.files[shell.path(target)] = kept
            if "&" in operator:
                streams[2] = kept
    return streams


def contents(shell: Shell, name: str, position: Position) -> Stream:
    path = shell.path(name)
    if path == "/dev/null":
        return []
    written = shell.evaluation.files.get(path)
    shell.budget.spend(len(written or ()) // 64)
    return [UnknownOutput("cat", f"cat {shell.quote(path)}", position)] if written is None else written.copy()
