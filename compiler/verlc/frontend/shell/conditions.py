"""`test`, `[ ]`, `[[ ]]` and the patterns of `case`."""

import os
import re

from verlc.core.source import Position
from verlc.core.unknown import PLACEHOLDER, is_unknown
from verlc.frontend.shell import arithmetic, expansion, faults, parameters, patterns, quoting
from verlc.frontend.shell.arithmetic import Number
from verlc.frontend.shell.decisions import Question
from verlc.frontend.shell.state import Invocation, Shell
from verlc.frontend.shell.syntax import BINARY_TESTS, NUMERIC_TESTS, UNARY_TESTS, Test
from verlc.frontend.shell.variables import indexed

_SYMBOLS = {"-eq": "==", "-ne": "!=", "-lt": "<", "-le": "<=", "-gt": ">", "-ge": ">="}
_COMPARISON = r"\((\$\{\w+\}|\$#|\$?\(.*\)) (==|!=|<=?|>=?) (-?[0-9]{1,19})\)"
_REGEX = "=~ "
_OPPOSITES = {"!=": "==", "<=": ">", ">=": "<"}
"""A test and its opposite ask the same question."""
_FILE_TESTS = {"d": os.path.isdir, "f": os.path.isfile, "s": os.path.isfile, "L": os.path.islink, "h": os.path.islink}


class _MalformedError(Exception):
    """The test has status 2, and bash carries on."""


def run_bracket(shell: Shell, call: Invocation) -> int:
    """`test` and `[`."""
    words = call.arguments
    if call.name == "[" and (not words or words.pop() != "]"):
        return 2
    try:
        return int(not _Bracket(shell, call.position).by_count(words))
    except _MalformedError:
        return 2


def _is_nonzero(shell: Shell, number: Number, position: Position, shown: str = "") -> bool:
    if isinstance(number, int):
        return number != 0
    if not (compared := re.fullmatch(_COMPARISON, number[:2000])):
        shown = shown or f"`{shell.describe(arithmetic.as_text(shell, number))}`"
        return shell.guess(Question("holds", number), shown, position)
    subject, written, bound = compared.groups()
    subject, symbol = f"$({subject})" if subject[0] == "(" else subject, _OPPOSITES.get(written, written)
    if re.fullmatch(r"-?[0-9]{1,19}", known := shell.evaluation.decisions.learned.get(subject, "")):
        answer = bool(arithmetic.OPERATIONS[symbol](int(known), int(bound)))
    elif symbol == "==":
        answer = _is_value(shell, subject, bound, position, likely=False)
    else:
        question = Question("above" if symbol == ">" else "below", subject, bound)
        answer = shell.guess(question, quoting.named(subject), position)
    return answer == (symbol == written)


def _as_learned(shell: Shell, text: str) -> str:
    return shell.evaluation.decisions.learned.get(shell.expression(text), text) if is_unknown(text) else text


def _is_value(shell: Shell, subject: str, value: str, position: Position, *, likely: bool, shown: str = "") -> bool:
    taken, other = f"`{shown or quoting.abridged(subject)}` is taken to", f"the value on line {position.line}"
    other = value if re.fullmatch(r"-?[0-9]{1,4}", value) else other
    assumed = f"{taken} differ from {other}", f"{taken} be {other}"
    return shell.decide(Question("equals", subject, value), likely, position, faults.equality(subject, value), assumed)


def glob_matches(shell: Shell, text: str, glob: str, position: Position, *, likely: bool = False) -> bool:
    if "nocasematch" in shell.options and not is_unknown(text + glob):
        text, glob = text.lower(), glob.lower()
    if (literal := patterns.literal_of(glob)) is not None:
        return equal(shell, text, literal, position, likely)
    text = _as_learned(shell, text)
    # Only a wildcard matches NUL, so a match with NUL in place of each unknown holds whatever they are.
    matched = patterns.matches(glob, PLACEHOLDER.sub("\0", text), shell.budget)
    if not is_unknown(text + glob) or (matched and "*" in glob):
        return matched
    return _guess_match(shell, text, glob, position, likely)


def _guess_match(shell: Shell, text: str, pattern: str, position: Position, likely: bool) -> bool:
    question = Question("matches", shell.expression(text), pattern)
    subject = quoting.named(question.subject)
    shown = shell.describe(pattern.removeprefix(_REGEX).replace("\\", ""))[:40]
    outcomes = f"{subject} does not match `{shown}`", f"{subject} matches `{shown}`"
    taken, other = f"`{shell.describe(text)}` is taken", f"to match the pattern on line {position.line}"
    return shell.decide(question, likely, position, outcomes, (f"{taken} not {other}", f"{taken} {other}"))


def equal(shell: Shell, left: str, right: str, position: Position, likely: bool = False) -> bool:
    left, right = _as_learned(shell, left), _as_learned(shell, right)
    if not is_unknown(left):
        left, right = right, left
    if left == right or not is_unknown(left):
        return left == right
    if is_unknown(right):
        question = Question("holds", " = ".join(sorted(map(shell.expression, (left, right)))))
        return shell.guess(question, f"`{shell.describe(left)} = {shell.describe(right)}`", position)
    stretches = PLACEHOLDER.split(left)
    head, tail = stretches[0], stretches[-1]
    if not (right.startswith(head) and right[len(head) :].endswith(tail)):
        return False
    unknown, value = left[len(head) : len(left) - len(tail)], right[len(head) : len(right) - len(tail)]
    if len(stretches) == 3 and not value:
        return shell.is_empty(unknown, position)
    return _is_value(shell, shell.expression(unknown), value, position, likely=likely, shown=shell.describe(unknown))


def unary(shell: Shell, operator: str, text: str, position: Position, likely: bool | None = None) -> bool:
    if operator in ("-z", "-n"):
        return shell.is_empty(text, position) == (operator == "-z")
    if operator == "-v":
        if not (named := re.fullmatch(r"(?a)(\w+)(?:\[(.+)\])?", text)):
            return False
        found = parameters.look_up(shell, named[1], named[2], position)
        return not shell.takes_unset(found.name, position, reversible=True) if found.callers else bool(found.values)
    if operator == "-o":
        return text in shell.options
    if operator in ("-t", "-R") or not text:
        return False
    path = shell.path(text)
    if not is_unknown(path) and _FILE_TESTS.get(operator[1], os.path.exists)(path):
        return True
    if path in shell.evaluation.files and operator not in ("-d", "-L", "-h"):
        return True
    # A path that is absent here may well exist on the cluster.
    return shell.guess(Question("exists", shell.expression(path)), f"`{shell.describe(text)}`", position, bool(likely))


def _compare(shell: Shell, operator: str, left: Number, right: Number, position: Position) -> bool:
    written = _SYMBOLS[operator]
    if isinstance(left, int) and isinstance(right, int):
        return bool(arithmetic.OPERATIONS[written](left, right))
    symbol = _OPPOSITES.get(written, written)
    shown = f"`{quoting.abridged(str(left))} {symbol} {quoting.abridged(str(right))}`"
    return _is_nonzero(shell, f"({left} {symbol} {right})", position, shown) == (symbol == written)


def _binary(shell: Shell, operator: str, left: str, right: str, position: Position) -> bool:
    if operator in ("=", "==", "!="):
        return equal(shell, left, right, position) == (operator != "!=")
    if operator in ("<", ">") and not is_unknown(left + right):
        return left < right if operator == "<" else left > right
    question = Question("holds", shell.expression(f"{left} {operator} {right}"))
    return shell.guess(question, f"the `{operator}` test on line {position.line}", position)


def holds(shell: Shell, test: Test) -> bool:
    operator, words, tests, position = test
    shell.budget.spend()
    if tests:
        results = (holds(shell, inner) for inner in tests)
        return all(results) if operator == "&&" else any(results) != (operator == "!")
    left = expansion.text_of(shell, words[0])
    if operator == "((":
        number = arithmetic.calculate(shell, left, position)
        is_ignored = isinstance(number, str) and not shell.testing
        return is_ignored or _is_nonzero(shell, number, position)
    if len(words) == 1:
        return unary(shell, operator, left, position)
    if operator in NUMERIC_TESTS:
        number = arithmetic.calculate(shell, left, position)
        return _compare(shell, operator, number, expansion.number_of(shell, words[1]), position)
    if operator in ("=", "==", "!="):
        return glob_matches(shell, left, expansion.pattern_of(shell, words[1]), position) == (operator != "!=")
    if operator == "=~":
        return _regex_matches(shell, left, expansion.pattern_of(shell, words[1]), position)
    return _binary(shell, operator, left, expansion.text_of(shell, words[1]), position)


def _regex_matches(shell: Shell, text: str, expression: str, position: Position) -> bool:
    groups: list[str] | None = None
    text = _as_learned(shell, text)
    if not is_unknown(text + expression):
        groups = patterns.search(expression, text, shell.budget)
    elif _guess_match(shell, text, _REGEX + expression, position, False):
        matching = f'r={shell.quote(expression)}; [[ {shell.quote(text)} =~ $r ]]; printf %s "${{BASH_REMATCH'
        name = f"from_{shell.name_for(text)}"
        groups = [shell.unknown(name, f'$({matching}[{group}]}}")') for group in range(expression.count("(") + 1)]
    shell.variables.table["BASH_REMATCH"] = indexed(*groups or ())
    return groups is not None


class _Bracket:
    """Up to four words are read by their count, as POSIX asks; more by a grammar."""

    def __init__(self, shell: Shell, position: Position) -> None:
        self.shell = shell
        self.position = position

    def by_count(self, words: list[str]) -> bool:
        count = len(words)
        if count < 2:
            return bool(words) and unary(self.shell, "-n", words[0], self.position)
        if count == 3 and words[1] in BINARY_TESTS:
            return self._binary(*words)
        if count == 3 and words[1] in ("-a", "-o"):
            return (all if words[1] == "-a" else any)(self.by_count([word]) for word in words[::2])
        if count <= 4 and words[0] == "!":
            return not self.by_count(words[1:])
        if count in (3, 4) and (words[0], words[-1]) == ("(", ")"):
            return self.by_count(words[1:-1])
        words.reverse()
        holds = self._joined(words, "-o")
        if words:
            raise _MalformedError
        return holds

    def _joined(self, stack: list[str], joiner: str) -> bool:
        results: list[bool] = []
        while not results or (stack[-1:] == [joiner] and stack.pop()):
            results.append(self._joined(stack, "-a") if joiner == "-o" else self._term(stack))
        return any(results) if joiner == "-o" else all(results)

    def _term(self, stack: list[str]) -> bool:
        if not stack:
            raise _MalformedError
        word = stack.pop()
        with self.shell.budget:
            if word == "!":
                return not self._term(stack)
            if word == "(":
                holds = self._joined(stack, "-o")
                if not stack or stack.pop() != ")":
                    raise _MalformedError
                return holds
        if len(stack) > 1 and stack[-1] in BINARY_TESTS:
            return self._binary(word, stack.pop(), stack.pop())
        if word in UNARY_TESTS and stack:
            return unary(self.shell, word, stack.pop(), self.position)
        return unary(self.shell, "-n", word, self.position)

    def _binary(self, left: str, operator: str, right: str) -> bool:
        if operator in NUMERIC_TESTS:
            return _compare(self.shell, operator, self._number(left), self._number(right), self.position)
        return _binary(self.shell, operator, left, right, self.position)

    def _number(self, text: str) -> Number:
        if is_unknown(text):
            return arithmetic.calculate(self.shell, text, self.position)
        if not re.fullmatch(r"\s*[-+]?[0-9]{1,19}\s*", text):
            raise _MalformedError
        return int(text)
