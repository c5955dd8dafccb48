"""The syntax tree of a script. `start` and `end` are offsets that the word's locator understands."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from verlc.core.diagnostics import Diagnostic, Rule, Severity
from verlc.core.source import Position
from verlc.frontend.shell.values import Locator, Piece


class BashError(Exception):
    def __init__(self, message: str, position: Position, help: str | None = None) -> None:
        self.message, self.position, self.help = message, position, help

    def diagnostic(self, rule: Rule, severity: Severity | None = None) -> Diagnostic:
        return rule.at(self.position, self.message, help=self.help, severity=severity)


class ShellSyntaxError(BashError):
    """Bash cannot parse the text."""


class ExpansionError(BashError):
    """A failure after which bash drops the rest of the line."""


class Parameter(NamedTuple):
    """`${PREFIX NAME [SUBSCRIPT] OPERATOR OPERAND / SECOND}`. The operator `!` marks a form that bash rejects."""

    name: str
    quoted: bool
    start: int
    end: int
    operator: str = ""
    operand: "ShellWord | None" = None
    second: "ShellWord | None" = None
    prefix: str = ""
    subscript: "ShellWord | None" = None


class Substitution(NamedTuple):
    """`$(...)` or backticks if `kind` is `$`; `<(...)` or `>(...)` otherwise."""

    body: "Block"
    kind: str
    quoted: bool
    start: int
    end: int


class Arithmetic(NamedTuple):
    expression: "ShellWord"
    quoted: bool
    start: int
    end: int


Part: TypeAlias = Piece | Parameter | Substitution | Arithmetic
"""Literal text needs no expanding, so the parser makes its piece, BARE or QUOTED."""


class ShellWord(NamedTuple):
    parts: Sequence[Part]
    plain: str | None
    """The text, if the word is nothing but unquoted characters."""
    position: Position
    locator: Locator


class Assignment(NamedTuple):
    """`NAME[SUBSCRIPT]=VALUE`. In `NAME=(...)` an element `[KEY]=VALUE` is an assignment without a name."""

    name: str
    subscript: ShellWord | None
    appends: bool
    value: "ShellWord | list[ShellWord | Assignment]"
    position: Position


class Redirect:
    def __init__(self, descriptor: int, operator: str, target: ShellWord) -> None:
        self.descriptor = descriptor
        self.operator = operator
        self.target = target
        """For a here-document this becomes the body, once the parser reaches it."""


class Simple(NamedTuple):
    assignments: list[Assignment]
    words: list[ShellWord | Assignment]
    redirects: list[Redirect]
    position: Position


class Block(NamedTuple):
    commands: "list[Command]"


class Pipeline(NamedTuple):
    commands: "list[Command]"
    negated: bool
    position: Position


class AndOr(NamedTuple):
    first: "Command"
    rest: "list[tuple[str, Command]]"


class Subshell(NamedTuple):
    body: "Command"
    kind: str
    """`parentheses`, `background`, or `substitution`, for which the shell is forked already."""
    position: Position


class Redirected(NamedTuple):
    command: "Command"
    redirects: list[Redirect]


class If(NamedTuple):
    branches: list[tuple[Block, Block]]
    otherwise: Block | None


class While(NamedTuple):
    """Also `until`, and `for ((...))`, whose third expression is `step`."""

    condition: "Command"
    until: bool
    body: "Command"
    step: "Command | None"
    position: Position


class For(NamedTuple):
    name: str
    words: list[ShellWord]
    body: "Command"
    position: Position


class Case(NamedTuple):
    subject: ShellWord
    arms: list[tuple[list[ShellWord], Block, str]]
    """Patterns, body and the terminator: `;;`, `;&` or `;;&`."""


class Function(NamedTuple):
    name: str
    body: "Command"
    position: Position


class Test(NamedTuple):
    """`[[ ... ]]`, a part of it, or `((...))` as the operator `((`. `!`, `&&` and `||` have `tests`, others `words`."""

    operator: str
    words: list[ShellWord]
    tests: "list[Test]"
    position: Position


Command: TypeAlias = (
    Simple | Block | Pipeline | AndOr | Subshell | Redirected | If | While | For | Case | Function | Test
)


class ParsedScript(NamedTuple):
    """Bash runs a file line by line, so the lines before a syntax error still count."""

    lines: list[list[Command]]
    error: ShellSyntaxError | None


UNARY_TESTS = frozenset(f"-{letter}" for letter in "abcdefghknoprstuvwxzGLNORS")
NUMERIC_TESTS = frozenset(("-eq", "-ne", "-lt", "-le", "-gt", "-ge"))
BINARY_TESTS = NUMERIC_TESTS | {"=", "==", "!=", "<", ">", "-nt", "-ot", "-ef"}
