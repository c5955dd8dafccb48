"""Handing a command to the bash evaluator."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from verlc.core.source import Position
from verlc.frontend.discover import may_launch
from verlc.frontend.embedded.located import Located, located, of_value, substituted
from verlc.frontend.shell import expansion, programs, scripts
from verlc.frontend.shell.parser import Parser
from verlc.frontend.shell.state import Invocation, Shell
from verlc.frontend.shell.syntax import ExpansionError, ShellSyntaxError
from verlc.frontend.shell.values import NOWHERE, Value
from verlc.frontend.shell.variables import Variable

_RUNS_A_FILE = r"\.(?:sh|bash|slurm|sbatch|py)\b|\bmake\b|python|torchrun"


def may_matter(text: str) -> bool:
    """Whether a command is worth evaluating."""
    return bool(re.search(_RUNS_A_FILE, text)) or may_launch(text.encode(errors="replace"))


def run_text(shell: Shell, code: str, position: Position = NOWHERE) -> int:
    """As `bash -c CODE`."""
    with _only_if_it_trains(shell, code):
        return scripts.run_child(shell, located(code).as_value(position), [Value("bash"), *shell.arguments])


def run_words(shell: Shell, words: Sequence[str], position: Position) -> int:
    """With no shell in between."""
    values = [located(word).as_value(position) for word in words]
    shell.budget.check_items(len(values))
    with _only_if_it_trains(shell, " ".join(words)):
        return programs.run_program(shell.fork(), Invocation(values, values[0].position, ())) if values else 0


@contextmanager
def _only_if_it_trains(shell: Shell, command: str) -> Iterator[None]:
    """Such files also install and clean up. What goes wrong or unread in those commands is not reported."""
    evaluation, analysis = shell.evaluation, shell.evaluation.analysis
    launched, reported, unread = len(analysis.launches), len(analysis.diagnostics), len(evaluation.unchecked)
    early_exit, trained = evaluation.early_exit, evaluation.trains
    yield
    if (launched, trained) == (len(analysis.launches), evaluation.trains) and not may_launch(
        command.encode(errors="replace")
    ):
        analysis.diagnostics[reported:] = [
            d for d in analysis.diagnostics[reported:] if d.code == "broken-continuation"
        ]
        del evaluation.unchecked[unread:]
        evaluation.early_exit = early_exit


def export(shell: Shell, variables: Mapping[str, str], position: Position = NOWHERE) -> None:
    for name, text in variables.items():
        value = located(text).as_value(position)
        shell.variables.table[str(name)] = Variable(value, "x", None if value.position is NOWHERE else value.position)


def unknown(shell: Shell, name: str) -> str:
    """A placeholder, which a generated command has as a variable of that name."""
    return shell.unknown(name[:60], expression_for(name))


def expression_for(name: str) -> str:
    identifier = "_".join(re.findall(r"[A-Za-z0-9_]+", name))[:60] or "value"
    return f"${{{'_' * identifier[0].isdigit()}{identifier}}}"


def variable(shell: Shell, name: str, position: Position) -> Located | None:
    """A variable of the environment. None if it is unset, or is the caller's and taken to be unset."""
    if (found := shell.variables.get(name)) and (value := found.at()):
        return of_value(value) if "x" in found.flags else None
    if shell.is_callers(name) and not shell.takes_unset(name, position, reversible=False):
        return Located(unknown(shell, name))
    return None


def with_variables(shell: Shell, text: Located, name: str = r"[A-Za-z_]\w*") -> Located:
    """With `$NAME` and `${NAME:-default}` filled in, for a program that does so itself."""

    def value(found: re.Match[str]) -> str | None:
        if found[0] == "$$":
            return "$"
        try:
            word = Parser(found[0], text.group(found), shell.budget).document()
            return of_value(expansion.value_of(shell, word))
        except (ShellSyntaxError, ExpansionError):
            return unknown(shell, found[0])

    return substituted(rf"\$(?:\$|{name}\b|\{{{name}(?::?[-+?](?:[^{{}}]|\{{[^{{}}]*\}})*)?\}})", value, text)
