"""The operators of `${...}` that rewrite a string."""

import re
from collections.abc import Sequence

from verlc.core.source import Position
from verlc.core.unknown import PLACEHOLDER, is_unknown
from verlc.frontend.shell import arithmetic, patterns, quoting
from verlc.frontend.shell.state import Shell
from verlc.frontend.shell.syntax import ExpansionError
from verlc.frontend.shell.values import Value

_CASE_SYNONYMS = {"@U": "^^", "@u": "^", "@L": ",,"}
Bounds = tuple[arithmetic.Number, arithmetic.Number | None]
"""The offset and length of `${X:OFFSET:LENGTH}`."""


def deferred(shell: Shell, text: str, prefix: str, operation: str) -> str:
    """An unknown for `${PREFIX text OPERATION}`, where the text or the operation holds an unknown."""
    if name := quoting.variable_of(shell.unknowns.get(text, "")):
        return shell.unknown(f"from_{name}", f"${{{prefix}{name}{operation}}}")
    expression = f'$(v={shell.quote(text)}; printf %s "${{{prefix}v{operation}}}")'
    return shell.unknown(f"from_{shell.name_for(text)}", expression)


class Operation:
    """One operator with its operands expanded, to apply to a string or to each element of an array."""

    def __init__(self, shell: Shell, operator: str, position: Position, texts: Sequence[str], bounds: Bounds) -> None:
        self.shell, self.position = shell, position
        self.operator = _CASE_SYNONYMS.get(operator, operator)
        self.pattern, self.replacement = texts
        self.start, self.count = bounds

    def apply(self, value: Value) -> Value:
        self.shell.budget.spend(2)
        text = self._rewritten(value.text)
        if text is None:
            text = deferred(self.shell, value.text, "", self._written())
        self.shell.budget.check_text(len(text))
        return value if text == value.text else Value(text, value.position, value.assigned_at)

    def _written(self) -> str:
        if self.operator == ":":
            return f": {self.start}" + ("" if self.count is None else f":{self.count}")
        self.shell.check_length(self.pattern + self.replacement)
        written = self.operator + quoting.as_operand(self.pattern, self.shell.unknowns)
        return f"{written}/{quoting.as_operand(self.replacement, self.shell.unknowns)}" if self.replacement else written

    def _rewritten(self, text: str) -> str | None:
        """None if the result depends on an unknown."""
        kind = self.operator[0]
        if is_unknown(self.pattern):
            return None
        if is_unknown(text):
            return self._trim_known_end(text) if kind in "#%" else None
        if kind == ":":
            return self._substring(text)
        if kind in "#%":
            return self._trim(text)
        if kind == "/":
            return self._replace(text)
        if kind in "^,":
            return self._change_case(text)
        if self.operator == "@Q":
            return quoting.single_quoted(text)
        return quoting.decode_quoted(text).partition("\0")[0] if self.operator == "@E" else None

    def _substring(self, text: str) -> str | None:
        if isinstance(self.start, str) or isinstance(self.count, str):
            return None
        start = self.start + len(text) if self.start < 0 else self.start
        if not 0 <= start <= len(text):
            return ""
        end = len(text) if self.count is None else self.count + (start if self.count >= 0 else len(text))
        if end < start:
            raise ExpansionError(f"the substring's length of {self.count} ends it before it starts", self.position)
        return text[start:end]

    def _match_lengths(self, text: str, *, at_end: bool) -> list[int]:
        ends_of = patterns.compile_glob(self.pattern, self.shell.budget, backwards=at_end)
        return ends_of(text[::-1] if at_end else text, 0)

    def _trim(self, text: str) -> str:
        at_end = self.operator[0] == "%"
        lengths = self._match_lengths(text, at_end=at_end) or [0]
        length = lengths[-1 if len(self.operator) == 2 else 0]
        return text[: len(text) - length] if at_end else text[length:]

    def _trim_known_end(self, text: str) -> str | None:
        """`${X##*/}` and the like need only one end of a text, which may be known."""
        stretches = PLACEHOLDER.split(text)
        head, tail = stretches[0], stretches[-1]
        known = head if self.operator in ("#", "%%") else tail
        if not self._match_lengths(known, at_end=self.operator[0] == "%"):
            return None
        if self.operator == "#":
            return self._trim(head) + text[len(head) :]
        if self.operator == "%":
            return text[: len(text) - len(tail)] + self._trim(tail)
        swallows = self.pattern[:1] == "*" if self.operator == "##" else re.search(r"(?<!\\)\*$", self.pattern)
        return self._trim(known) if swallows and "(" not in self.pattern else None

    def _replace(self, text: str) -> str:
        budget, anchor = self.shell.budget, self.operator[1:]
        if anchor in ("#", "%"):
            if not (ends := self._match_lengths(text, at_end=anchor == "%")):
                return text
            cut = ends[-1] if anchor == "#" else len(text) - ends[-1]
            return self._filled(text[:cut]) + text[cut:] if anchor == "#" else text[:cut] + self._filled(text[cut:])
        if not self.pattern:
            return text
        if (literal := patterns.literal_of(self.pattern)) is not None:
            filled = self._filled(literal)
            budget.check_text(len(filled) * (text.count(literal) if anchor else 1))
            return text.replace(literal, filled, -1 if anchor else 1)
        ends_of = patterns.compile_glob(self.pattern, budget)
        result, done = "", 0
        for start in range(len(text) or 1):
            if start >= done and (ends := ends_of(text, start)):
                result, done = result + text[done:start] + self._filled(text[start : ends[-1]]), ends[-1]
                budget.check_text(len(result))
                if not anchor:
                    break
        return result + text[done:]

    def _filled(self, matched: str) -> str:
        """The replacement, in which an unquoted `&` stands for the match."""
        self.shell.budget.check_text(len(self.replacement) + self.replacement.count("&") * len(matched))
        return re.sub(r"(?s)\\(.)|&", lambda found: found[1] or matched, self.replacement)

    def _change_case(self, text: str) -> str:
        convert = str.upper if self.operator[0] == "^" else str.lower
        reach = len(text) if len(self.operator) == 2 else 1
        if not self.pattern:
            return convert(text[:reach]) + text[reach:]
        ends_of = patterns.compile_glob(self.pattern, self.shell.budget)
        return "".join(convert(each) if 1 in ends_of(each, 0) else each for each in text[:reach]) + text[reach:]
