"""Bash's 64-bit integer arithmetic. An operand that is unknown stays in the result as shell text."""

import operator
import re
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from verlc.core.source import Position
from verlc.core.unknown import is_unknown
from verlc.frontend.shell import faults, quoting
from verlc.frontend.shell.state import Shell
from verlc.frontend.shell.syntax import ExpansionError
from verlc.frontend.shell.values import Value
from verlc.frontend.shell.variables import UNSET, Key

Number: TypeAlias = int | str
Place: TypeAlias = tuple[str, Key | None]

_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ@_"
_TOKEN = r"\s*([0-9][\w#@]*|\w+|<<=?|>>=?|\*\*|\+\+|--|&&|\|\||[-+*/%&^|<>=!]=?|\S|)"
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %", "**")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS, 1) for symbol in symbols.split()}
_ASSIGNING = frozenset(("=", "+=", "-=", "*=", "/=", "%=", "<<=", ">>=", "&=", "^=", "|="))


def _divide(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "||": lambda left, right: bool(left or right), "&&": lambda left, right: bool(left and right),
    "|": operator.or_, "^": operator.xor, "&": operator.and_, "==": operator.eq, "!=": operator.ne,
    "<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge,
    "<<": lambda left, right: left << (right & 63), ">>": lambda left, right: left >> (right & 63),
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": _divide,
    "%": lambda left, right: left - _divide(left, right) * right, "**": lambda left, right: pow(left, right, 1 << 64),
}  # fmt: skip


def calculate(shell: Shell, text: str, position: Position) -> Number:
    """The value of an expression whose `$` forms are expanded already."""
    if len(text) < 18 and text.isascii() and text.isdigit() and text[0] != "0":
        return int(text)
    if not text.strip():
        return 0
    shell.check_length(text)
    try:
        return _Calculator(shell, text, position).whole()
    except ExpansionError:
        if not is_unknown(text):
            raise
        return quoting.in_quotes(text, shell.unknowns)


def as_text(shell: Shell, number: Number) -> str:
    """A number's digits, or a placeholder for it."""
    if isinstance(number, int):
        return str(number)
    name = re.search(r"[A-Za-z]\w{0,40}", number)
    expression = number[1:-1] if number.startswith("(") and number.endswith(")") else number
    return shell.unknown(f"from_{name[0]}" if name else "number", f"$(({expression}))")


def _wrap(number: int) -> int:
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)


class _Calculator:
    def __init__(self, shell: Shell, text: str, position: Position) -> None:
        self.shell = shell
        self.text = text
        self.position = position
        self.at = 0
        self.token = ""
        self.live = True
        """False on the side of `&&`, `||` or `?:` that is parsed but not evaluated."""
        self._advance()

    def _advance(self) -> str:
        self.shell.budget.spend()
        token, found = self.token, re.compile(_TOKEN).match(self.text, self.at)
        if found:
            self.token, self.at = found[1], found.end()
        return token

    def _error(self, cause: str) -> ExpansionError:
        remedy = "bash calculates with whole numbers only" if re.search(r"\d\.\d|\de-?\d", self.text) else None
        message = f"cannot calculate `{self.shell.describe(self.text)[:80]}`: {cause}"
        return ExpansionError(message, self.position, remedy)

    def _unexpected(self) -> ExpansionError:
        return self._error(f"unexpected `{self.token[:20]}`" if self.token else "it ends too soon")

    def _expect(self, token: str) -> None:
        if self.token != token:
            raise self._unexpected()
        self._advance()

    def whole(self) -> Number:
        number = self._sequence()
        self._expect("")
        return number

    def _sequence(self) -> Number:
        with self.shell.budget:
            number = self._conditional()
            while self.token == ",":
                self._advance()
                number = self._conditional()
        return number

    def _conditional(self) -> Number:
        condition = self._binary(1)
        if self.token != "?":
            return condition
        self._advance()
        first = self._only_if(condition != 0, self._sequence)
        self._expect(":")
        second = self._only_if(condition == 0 or isinstance(condition, str), self._conditional)
        if isinstance(condition, str):
            return f"({condition} ? {first} : {second})"
        return first if condition else second

    def _only_if(self, needed: bool, parse: Callable[[], Number]) -> Number:
        live, self.live = self.live, self.live and needed
        with self.shell.budget:
            number = parse()
        self.live = live
        return number

    def _binary(self, lowest: int) -> Number:
        left = self._unary()
        while (level := _PRECEDENCE.get("+" if self.token in ("++", "--") else self.token, 0)) >= lowest:
            if self.token in ("++", "--"):
                self.token, self.at = self.token[0], self.at - 1
            symbol = self._advance()
            settled = isinstance(left, int) and symbol == ("||" if left else "&&")
            right = self._only_if(not settled, partial(self._binary, level + (symbol != "**")))
            left = self._apply(symbol, left, right)
        return left

    def _apply(self, symbol: str, left: Number, right: Number) -> Number:
        if not self.live:
            return 0
        if isinstance(left, str) or isinstance(right, str):
            self.shell.budget.check_text(len(f"{left}{right}"))
            return f"({left} {symbol} {right})"
        if symbol in ("/", "%") and right == 0:
            raise self._error("division by zero")
        if symbol == "**" and right < 0:
            raise self._error("the exponent is negative")
        return _wrap(OPERATIONS[symbol](left, right))

    def _unary(self) -> Number:
        token = self.token
        if token in ("++", "--") and re.compile(r"\s*[A-Za-z_]").match(self.text, self.at):
            self._advance()
            place = self._place()
            return self._store(place, self._apply(token[0], self._counter(place), 1))
        if token in ("+", "-", "!", "~", "++", "--"):
            self._advance()
            operand = self._only_if(True, self._unary)
            if isinstance(operand, str):
                return operand if len(token) == 2 else f"({token} {operand})"
            return _wrap({"-": -operand, "!": int(not operand), "~": ~operand}.get(token, operand))
        if token == "(":
            self._advance()
            number = self._sequence()
            self._expect(")")
            return number
        if is_unknown(token):
            return quoting.in_quotes(self._advance(), self.shell.unknowns)
        return self._constant(self._advance()) if token[:1].isdigit() else self._variable()

    def _constant(self, token: str) -> int:
        prefix, marked, digits = token.rpartition("#")
        if marked:
            base = int(prefix) if prefix.isdecimal() and len(prefix) < 3 else 0
        else:
            base = 16 if token[:2] in ("0x", "0X") else 8 if token[0] == "0" else 10
            digits = token[2:] if base == 16 else token
        alphabet = _DIGITS[:base]
        number = 0
        self.shell.budget.spend(len(digits) // 8)
        for digit in digits.lower() if base <= 36 else digits:
            if digit not in alphabet:
                raise self._error(f"`{token[:20]}` is not {'an octal' if base == 8 else 'a whole'} number")
            number = _wrap(number * base + alphabet.index(digit))
        return number

    def _variable(self) -> Number:
        place = self._place()
        if self.token in ("++", "--"):
            before = self._counter(place)
            self._store(place, self._apply(self._advance()[0], before, 1))
            return before
        if self.token not in _ASSIGNING:
            return self._load(place)
        symbol = self._advance()[:-1]
        before = self._counter(place) if symbol else 0
        number = self._only_if(True, self._conditional)
        return self._store(place, self._apply(symbol, before, number) if symbol else number)

    def _place(self) -> Place:
        name = self.token
        if not name.isidentifier():
            raise self._unexpected()
        key = None
        if self.text.startswith("[", self.at):
            if not (found := re.compile(r"\[((?:[^][]|\[[^][]*\])*)\]").match(self.text, self.at)):
                raise self._error("a `[` is never closed")
            self.at = found.end()
            key = key_of(self.shell, name, found[1], self.position) if self.live else 0
        self._advance()
        return name, key

    def _load(self, place: Place) -> Number:
        name, key = place
        if not self.live:
            return 0
        if self.shell.variables.get(name) is None:
            self.shell.note_unset(name, self.position)
        if self.shell.is_callers(name):
            known = self.shell.evaluation.decisions.values.get(f"${{{name}}}", "")
            return int(known) if re.fullmatch(r"-?[0-9]{1,18}", known) else f"${{{name}}}"
        variable = self.shell.variables.get(name) or UNSET
        if isinstance(key, str) and is_unknown(key):
            return quoting.in_quotes(element_at_unknown(self.shell, name, key), self.shell.unknowns)
        value = variable.at(key)
        if variable.content is None and "nounset" in self.shell.options:
            raise faults.unset_variable(self.shell, name, self.position)
        return calculate(self.shell, value.text, self.position) if value else 0

    def _counter(self, place: Place) -> Number:
        """A variable that is about to be updated. One that was never initialised starts from zero."""
        fresh = self.shell.is_callers(place[0]) and self.shell.takes_unset(place[0], self.position, reversible=False)
        return 0 if fresh else self._load(place)

    def _store(self, place: Place, number: Number) -> Number:
        if self.live:
            self.shell.store(place[0], Value(as_text(self.shell, number)), self.position, place[1])
        return number


def key_of(shell: Shell, name: str, subscript: str, position: Position) -> Key:
    """What a subscript means for the array `name`. An index that is unknown comes back as a placeholder."""
    variable = shell.variables.get(name) or UNSET
    if "A" in variable.flags:
        return subscript
    index = calculate(shell, subscript, position)
    if isinstance(index, str):
        return as_text(shell, index)
    return index if index >= 0 else index + int(max(variable.elements(), default=-1)) + 1


def element_at_unknown(shell: Shell, name: str, key: str) -> str:
    variable = shell.variables.get(name) or UNSET
    shell.budget.spend(len(variable.elements()))
    items = " ".join(f"[{shell.quote(str(at))}]={shell.quote(item.text)}" for at, item in variable.elements().items())
    declare = "declare -A " if "A" in variable.flags else ""
    subscript = quoting.in_quotes(key, shell.unknowns)
    return shell.unknown(name, f'$({declare}v=({items}); printf %s "${{v[{subscript}]}}")')
