"""A Python program's state, and how its values turn into text, items and answers."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

from verlc.core.source import Position
from verlc.core.unknown import PLACEHOLDER, is_unknown
from verlc.frontend.embedded import commands
from verlc.frontend.embedded.located import Located, joined, located, of_value
from verlc.frontend.embedded.python.objects import Arguments, Environ, Unknown, has_unknown_length, is_known
from verlc.frontend.embedded.python.source import PythonFile
from verlc.frontend.shell import conditions
from verlc.frontend.shell.decisions import Question
from verlc.frontend.shell.state import Shell
from verlc.frontend.shell.syntax import Block
from verlc.frontend.shell.values import Value

_WITHOUT_EFFECT = (Block([]),)


class Program:
    """What the modules of one run share."""

    def __init__(self, shell: Shell, name: str, arguments: Sequence[Value]) -> None:
        self.shell = shell
        words = [name, *map(of_value, arguments)]
        is_open = not arguments and shell.shifted is not None
        self.system: dict[str, Any] = {"argv": Arguments(words) if is_open else words, "environ": Environ()}
        self.modules: dict[str, Any] = {}
        self.called: set[ast.AST] = set()
        self.depth = 0
        self.handed_on: list[Any] = []
        """Commands that were returned, written to a file or given to a function that is not known."""
        self.expected: bool | None = None
        """The outcome of the test in hand that lets the program go on."""


class Scope(ABC):
    def __init__(self, program: Program, file: PythonFile, names: dict[str, Any], parent: "Scope | None") -> None:
        self.program = program
        self.shell = program.shell
        self.file = file
        self.names = names
        self.parent = parent
        self.node: ast.expr | ast.stmt = file.tree.body[0]
        """What is being evaluated."""

    @abstractmethod
    def call(self, callee: Any, arguments: Sequence[Any] = (), keywords: dict[str, Any] | None = None) -> Any: ...

    @abstractmethod
    def evaluate(self, node: ast.expr) -> Any: ...

    @abstractmethod
    def attribute(self, value: Any, name: str) -> Any: ...

    @property
    def position(self) -> Position:
        return self.file.position(self.node)

    def text(self, value: Any) -> Located:
        """As `str` gives it."""
        if isinstance(value, str):
            return located(value)
        if isinstance(value, (list, tuple, dict)):
            return Located(str(self.plain(value)))
        if isinstance(value, Unknown):
            return Located(commands.unknown(self.shell, value.name))
        is_plain = isinstance(value, PurePosixPath) or is_known(value)
        return Located(str(value) if is_plain else commands.unknown(self.shell, "object"))

    def plain(self, value: Any) -> Any:
        """With a placeholder for each unknown, so that Python's own functions take it."""
        self.shell.budget.spend()
        if has_unknown_length(value):
            return commands.unknown(self.shell, "items")
        if isinstance(value, dict):
            return {self.plain(key): self.plain(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return type(value)(map(self.plain, value))
        return value if value is None or isinstance(value, (int, float)) else str(self.text(value))

    def joined(self, values: Sequence[Any], separator: str = "") -> Located:
        texts = list(map(self.text, values))
        self.shell.budget.check_text(sum(len(text) + len(separator) for text in texts))
        return joined(texts, separator)

    def items(self, value: Any) -> list[Any]:
        """What iterating gives. An unknown gives one item that stands for all."""
        if isinstance(value, (list, tuple, dict, range)) or (isinstance(value, str) and not is_unknown(value)):
            self.shell.budget.check_items(len(value))
            self.shell.budget.spend(len(value) // 16)
            return list(value)
        return [Unknown(value.name if isinstance(value, Unknown) else "items", is_many=True)]

    @contextmanager
    def testing(self, *, matters: bool, expected: bool | None = None) -> Iterator[None]:
        """Within the block, the other side of a branch is evaluated only if it `matters`."""
        evaluation, program = self.shell.evaluation, self.program
        outer = evaluation.branches, program.expected
        evaluation.branches, program.expected = () if matters else _WITHOUT_EFFECT, expected
        try:
            yield
        finally:
            evaluation.branches, program.expected = outer

    def ask(self, question: Question, outcomes: tuple[str, str], likely: bool) -> bool:
        likely = likely if self.program.expected is None else self.program.expected
        is_quiet = bool(self.shell.evaluation.branches)
        assumed = None if is_quiet else (f"it is assumed that {outcomes[0]}", f"it is assumed that {outcomes[1]}")
        return self.shell.decide(question, likely, self.position, outcomes, assumed)

    def guess(self, likely: bool = False) -> bool:
        """For a test that has no name."""
        position = self.position
        subject = f"the test on line {position.line}"
        return self.ask(Question("holds", str(position)), (f"{subject} is false", f"{subject} is true"), likely)

    def truth(self, value: Any) -> bool:
        if isinstance(value, str) and PLACEHOLDER.fullmatch(value):
            return not self.shell.is_empty(str(value), self.position)
        if isinstance(value, (list, tuple)) and value and all(has_unknown_length([item]) for item in value):
            value = value[0]
        if not isinstance(value, Unknown):
            return bool(value)
        if not value.is_named:
            return self.guess(value.is_likely_true)
        expression = commands.expression_for(value.name)
        if known := self.shell.evaluation.decisions.learned.get(expression):
            return bool(known)
        outcomes = f"`{value.name}` is unset or false", f"`{value.name}` is set"
        return self.ask(Question("holds", expression), outcomes, value.is_likely_true)

    def equal(self, left: Any, right: Any) -> bool:
        if is_known(left) and is_known(right):
            return bool(left == right)
        value, other = (right, left) if is_known(left) else (left, right)
        if other is None or (isinstance(value, Unknown) and other == ""):
            return isinstance(value, Unknown) and not self._negated_truth(value)
        if (
            isinstance(other, str)
            and not is_unknown(other)
            and (isinstance(value, str) or getattr(value, "is_named", False))
        ):
            likely = bool(self.program.expected)
            return conditions.equal(self.shell, str(self.text(value)), str(other), self.position, likely)
        return left is right or self.guess()

    def _negated_truth(self, value: Unknown) -> bool:
        with self.negated():
            return self.truth(value)

    @contextmanager
    def negated(self) -> Iterator[None]:
        expected = self.program.expected
        self.program.expected = None if expected is None else not expected
        try:
            yield
        finally:
            self.program.expected = expected

    def choose(self, name: str, choices: Sequence[Any]) -> Any:
        """The first of the values that something can have, and each of the others on a path of its own."""
        with self.testing(matters=not self.shell.evaluation.branches):
            for choice in choices[1:]:
                shown = self.shell.describe(str(self.text(choice)))[:40]
                outcomes = f"`{name}` is not `{shown}`", f"`{name}` is `{shown}`"
                question = Question("matches", name, f"{'_'.join(shown.replace('.', '_').split())}/")
                if self.shell.decide(question, False, self.position, outcomes):
                    return choice
        return choices[0]
