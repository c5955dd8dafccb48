"""Reads words: quoting, and the expansions inside them."""

import re
from abc import ABC, abstractmethod

from verlc.frontend.shell import syntax
from verlc.frontend.shell.limits import Budget
from verlc.frontend.shell.quoting import decode_quoted
from verlc.frontend.shell.syntax import Parameter, Part, ShellSyntaxError, ShellWord, Substitution
from verlc.frontend.shell.values import BARE, NOWHERE, QUOTED, SPLIT, Locator, Piece, Shifted

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_BARE = re.compile(r"""[^ \t\n|&;()<>'"\\$`]+""")
_IN_QUOTES = re.compile(r'[^"\\$`]+')
_IN_BRACKETS = re.compile(r"""[^][(){}/:;'"\\$`]+""")
_IN_OPERAND = re.compile(r"""[^}'"\\$`]+""")
_SIMPLE_PARAMETER = re.compile(rf"\$(?:\{{({NAME})(?::-([\w./-]+))?\}}|({NAME}|[0-9@*#?$!-]))")
_PARAMETER_HEAD = re.compile(rf"([#!](?=[\w@*]|[#?$!-]\}}))?({NAME}|[0-9]+|[@*#?$!-])")
_OPERATOR = re.compile(r":?[-=+?]|##?|%%?|/[/#%]?|\^\^?|,,?|@[A-Za-z](?=\})|[@*](?=\})|:|(?=\})")
_CLOSERS = {"(": ")", "[": "]"}


class Scanner(ABC):
    def __init__(self, text: str, locator: Locator, budget: Budget) -> None:
        self.text = text
        self.at = 0
        self.locator = locator
        self.budget = budget

    @abstractmethod
    def commands_until(self, closer: str, opened_at: int) -> syntax.Block:
        """The commands up to `closer`, which is consumed; up to the end of the text if it is empty."""

    def peek(self) -> str:
        return self.text[self.at : self.at + 1]

    def take(self, token: str) -> bool:
        if found := self.text.startswith(token, self.at):
            self.at += len(token)
        return found

    def unclosed(self, opener: str, closer: str, start: int) -> ShellSyntaxError:
        position = self.locator.locate(start, start + len(opener))
        return ShellSyntaxError(f"this `{opener}` is never closed", position, f"add the missing `{closer}`")

    def literal(self, text: str, quoted: bool, start: int, end: int) -> Piece:
        return Piece(text, QUOTED if quoted else BARE, self.locator, start, end)

    def word_of(self, parts: list[Part], start: int) -> ShellWord:
        self.budget.spend(4 + len(parts))
        only = parts[0] if len(parts) == 1 else None
        plain = only.text if type(only) is Piece and only.mode == BARE else None
        return ShellWord(parts, plain, self.locator.locate(start, self.at), self.locator)

    def word(self, *, regex: bool = False) -> ShellWord | None:
        """The word that starts here, if any. After `=~`, parentheses and `|` belong to it."""
        start, text = self.at, self.text
        parts: list[Part] = []
        while True:
            character = self._parts(parts, _BARE, quoted=False)
            at = self.at
            if character == "(" and (regex or (parts and type(parts[-1]) is Piece and text[at - 1] in "?*+@!")):
                self._bracketed(parts, quoted=False)
            elif character == "|" and regex:
                self._character(parts, quoted=False)
            elif character in ("<", ">") and text.startswith("(", at + 1):
                self.at += 2
                parts.append(Substitution(self.commands_until(")", at), character, True, at, self.at))
            else:
                return self.word_of(parts, start) if parts else None

    def document(self) -> ShellWord:
        """All of the text, as the body of a here-document."""
        parts: list[Part] = []
        while self._parts(parts, _IN_QUOTES, quoted=True, escapable="$`\\"):
            self._character(parts, quoted=True)
        return self.word_of(parts, 0)

    def until(self, stops: str, *, quoted: bool, opened_at: int) -> ShellWord:
        """Up to one of `stops` outside brackets: a subscript or an arithmetic expression."""
        start = self.at
        parts: list[Part] = []
        while character := self._parts(parts, _IN_BRACKETS, quoted=quoted):
            if character in stops:
                return self.word_of(parts, start)
            if character in _CLOSERS:
                self._bracketed(parts, quoted=quoted)
            elif character == '"':
                self._double_quoted(parts)
            else:
                self._character(parts, quoted=quoted)
        raise self.unclosed(self.text[opened_at:start][:20], stops[-1], opened_at)

    def arithmetic(self, opened_at: int) -> ShellWord | None:
        """After `((`, the expression up to `))`. None, with nothing consumed, if these are two subshells."""
        start = self.at
        expression = self.until(")", quoted=True, opened_at=opened_at)
        if self.take("))"):
            return expression
        self.at = start
        return None

    def _parts(self, parts: list[Part], plain: re.Pattern[str], *, quoted: bool, escapable: str = '$`"\\') -> str:
        """Read until a character that `plain` leaves to the caller, and return that character."""
        text = self.text
        while True:
            if found := plain.match(text, start := self.at):
                self.at = found.end()
                parts.append(Piece(found[0], QUOTED if quoted else BARE, self.locator, start, self.at))
            character = text[self.at : self.at + 1]
            if character == "$" and (found := _SIMPLE_PARAMETER.match(text, self.at)):
                parts.append(self._simple_parameter(found, quoted))
            elif character == "$":
                self._dollar(parts, quoted, decodes=not quoted or plain is _IN_OPERAND)
            elif character == "\\":
                self._escape(parts, escapable if quoted else None)
            elif character == "`":
                parts.append(self._backticks(quoted))
            elif character == '"' and not quoted:
                self._double_quoted(parts)
            elif character == "'" and not quoted:
                end = text.find("'", self.at + 1)
                if end < 0:
                    raise self.unclosed("'", "'", self.at)
                parts.append(self.literal(text[self.at + 1 : end], True, self.at + 1, end))
                self.at = end + 1
            else:
                return character
            self.budget.spend()

    def _character(self, parts: list[Part], *, quoted: bool) -> None:
        self.budget.spend()
        parts.append(self.literal(self.peek(), quoted, self.at, self.at + 1))
        self.at += 1

    def _escape(self, parts: list[Part], escapable: str | None) -> None:
        escaped = self.text[self.at + 1 : self.at + 2]
        if escaped == "\n":
            self.at += 2
        elif escaped and (escapable is None or escaped in escapable):
            parts.append(self.literal(escaped, True, self.at, self.at + 2))
            self.at += 2
        else:
            self._character(parts, quoted=True)

    def _double_quoted(self, parts: list[Part]) -> None:
        start, count = self.at, len(parts)
        self.at += 1
        if not self._parts(parts, _IN_QUOTES, quoted=True):
            raise self.unclosed('"', '"', start)
        if len(parts) == count:
            parts.append(self.literal("", True, self.at, self.at))
        self.at += 1

    def _bracketed(self, parts: list[Part], *, quoted: bool) -> None:
        start, closer = self.at, _CLOSERS[self.peek()]
        self._character(parts, quoted=quoted)
        with self.budget:
            parts += self.until(closer, quoted=quoted, opened_at=start).parts
        self._character(parts, quoted=quoted)

    def _dollar(self, parts: list[Part], quoted: bool, *, decodes: bool) -> None:
        start = self.at
        if self.text.startswith(("${", "$(", "$["), start):
            with self.budget:
                parts.append(self._expansion(quoted))
        elif decodes and self.take("$'"):
            if not (found := re.compile(r"(?s)((?:[^'\\]|\\.)*)'").match(self.text, self.at)):
                raise self.unclosed("$'", "'", start)
            self.at = found.end()
            parts.append(self.literal(decode_quoted(found[1]).partition("\0")[0], True, *found.span(1)))
        elif not quoted and self.text.startswith('$"', start):
            self.at += 1
        else:
            self._character(parts, quoted=quoted)

    def _simple_parameter(self, found: re.Match[str], quoted: bool) -> Parameter:
        """`$X`, `${X}` or `${X:-word}`, which are most of a script. Such a default needs no expanding."""
        start, self.at = found.span()
        if not (text := found[2]):
            return Parameter(found[1] or found[3], quoted, start, self.at)
        default = Piece(text, QUOTED if quoted else SPLIT, self.locator, *found.span(2))
        operand = ShellWord([default], text, NOWHERE, self.locator)
        return Parameter(found[1], quoted, start, self.at, ":-", operand)

    def _expansion(self, quoted: bool) -> Part:
        start = self.at
        if self.take("${"):
            return self._parameter(quoted, start)
        if self.take("$["):
            bracketed = self.until("]", quoted=True, opened_at=start)
            self.at += 1
            return syntax.Arithmetic(bracketed, quoted, start, self.at)
        if self.take("$((") and (expression := self.arithmetic(start)):
            return syntax.Arithmetic(expression, quoted, start, self.at)
        self.at = start + 2
        return Substitution(self.commands_until(")", start), "$", quoted, start, self.at)

    def _parameter(self, quoted: bool, start: int) -> Parameter:
        subscript = operand = second = None
        prefix, name, operator = "", "", "!"
        if head := _PARAMETER_HEAD.match(self.text, self.at):
            prefix, name, self.at = head[1] or "", head[2], head.end()
            if self.take("["):
                subscript = self.until("]", quoted=False, opened_at=self.at - 1)
                self.at += 1
            if found := _OPERATOR.match(self.text, self.at):
                operator, self.at = found[0], found.end()
        if operator == ":":
            operand = self.until(":}", quoted=True, opened_at=start)
            second = self.until("}", quoted=True, opened_at=start) if self.take(":") else None
        elif operator.startswith("/"):
            slash = [self.literal("/", True, self.at - 1, self.at)] if operator == "//" and self.take("/") else []
            operand = self._operand("/}", False, start)
            operand = operand._replace(parts=[*slash, *operand.parts], plain=None)
            second = self._operand("}", False, start) if self.take("/") else None
        elif operator:
            operand = self.with_tildes(self._operand("}", quoted and operator[-1] in "-=+?", start))
        self.at += 1
        if (prefix == "#" and operator) or (operator in ("@", "*") and prefix != "!"):
            operator = "!"
        if operator == "!":
            name = self.text[start : self.at]
        return Parameter(name, quoted, start, self.at, operator, operand, second, prefix, subscript)

    def _operand(self, stops: str, quoted: bool, opened_at: int) -> ShellWord:
        start = self.at
        parts: list[Part] = []
        # Between double quotes an apostrophe stays in the text, but a pair of them still hides a `}`.
        hidden = False
        plain = _IN_BRACKETS if "/" in stops else _IN_OPERAND
        while character := self._parts(parts, plain, quoted=quoted, escapable='$`"\\}'):
            if character in stops and not hidden:
                return self.word_of(parts, start)
            if character == '"':
                self._double_quoted(parts)
            else:
                hidden ^= character == "'"
                self._character(parts, quoted=quoted)
        raise self.unclosed("${", "}", opened_at)

    def _backticks(self, quoted: bool) -> Part:
        start = self.at
        if not (found := re.compile(r"(?s)`((?:[^`\\]|\\.)*)`").match(self.text, start)):
            raise self.unclosed("`", "`", start)
        self.at = found.end()
        inner = re.sub(r'\\([$`\\"])' if quoted else r"\\([$`\\])", r"\1", found[1])
        try:
            body = type(self)(inner, Shifted(self.locator, start + 1), self.budget).commands_until("", 0)
        except ShellSyntaxError:
            # Bash parses backticks only when it runs them, and carries on with no output.
            body = syntax.Block([])
        return Substitution(body, "$", quoted, start, self.at)

    def with_tildes(self, word: ShellWord, *, assigned: bool = False) -> ShellWord:
        """Turn a leading `~` into a parameter; in an assigned value also one after a colon."""
        parts: list[Part] = []
        for index, part in enumerate(word.parts):
            if type(part) is not Piece or part.mode == QUOTED or "~" not in part.text:
                parts.append(part)
                continue
            before = ["^"] * (index == 0) + ["(?<=:)"] * assigned
            if index == 0 and not assigned and (name := re.match(rf"{NAME}=", part.text)):
                before = [f"(?<=^.{{{name.end()}}})", "(?<=:)"]
            after = "[/:]|$" if index == len(word.parts) - 1 else "[/:]"
            done = 0
            self.budget.spend(10 + part.text.count("~"))
            for found in re.finditer(rf"(?:{'|'.join(before) or '(?!)'})~(\+?)(?={after})", part.text):
                start, end = part.start + found.start(), part.start + found.end()
                parts.append(Piece(part.text[done : found.start()], BARE, part.locator, part.start + done, start))
                parts.append(Parameter("PWD" if found[1] else "HOME", True, start, end, "~"))
                done = found.end()
            parts.append(part._replace(text=part.text[done:], start=part.start + done))
        return word if len(parts) == len(word.parts) else ShellWord(parts, None, word.position, word.locator)
