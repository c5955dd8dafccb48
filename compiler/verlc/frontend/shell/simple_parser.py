"""Reads simple commands: assignments, arguments with their brace expansion, redirections and here-documents."""

import re
from collections.abc import Sequence

from verlc.frontend.shell.limits import Budget
from verlc.frontend.shell.scanner import NAME, Scanner
from verlc.frontend.shell.syntax import Assignment, Redirect, ShellSyntaxError, ShellWord, Simple
from verlc.frontend.shell.values import BARE, Locator, Piece, Shifted, Value

DECLARATIONS = frozenset(("declare", "export", "local", "readonly", "typeset"))
_BLANKS = re.compile(r"(?:[ \t]+|\\\n|\\\Z)*(?:#[^\n]*)?")
_EMPTY_LINES = re.compile(r"(?:[ \t\n]+|\\\n|\\\Z|#[^\n]*)*")
_ASSIGNMENT = re.compile(rf"({NAME}|)(?:(\+?=)|(?=\[[^\n]{{0,999}}?\]\+?=))")
_REDIRECT = re.compile(rf"([0-9]{{1,9}}|\{{{NAME}\}})?(<<<|<<-?|<&|<>|>>|>&|>\||&>>?|[<>](?!\())")


class SimpleParser(Scanner):
    def __init__(self, text: str, locator: Locator, budget: Budget) -> None:
        super().__init__(text, locator, budget)
        self._documents: list[Redirect] = []

    def skip_blanks(self) -> None:
        """Skip blanks, continuations and a comment, up to the end of the line."""
        if found := _BLANKS.match(self.text, self.at):
            self.at = found.end()

    def skip_lines(self) -> None:
        if self._documents:
            self.skip_blanks()
            if self.take("\n") or not self.peek():
                documents, self._documents = self._documents, []
                for redirect in documents:
                    redirect.target = self._document(redirect)
        if found := _EMPTY_LINES.match(self.text, self.at):
            self.at = found.end()

    def unexpected(self, wanted: str | None = None) -> ShellSyntaxError:
        found = re.compile(r";;|&&|\|\||[^\s|&;()<>]{1,40}|\S").match(self.text, self.at)
        token = found[0] if found else ""
        what = f"`{token}`" if token else "end of line" if self.peek() else "end of file"
        advice = "put the value in quotes if the parentheses are part of it" if token in ("(", ")") else None
        message = f"unexpected {what}" + (f" where bash needs {wanted}" if wanted else "")
        return ShellSyntaxError(message, self.locator.locate(self.at, self.at + len(token)), advice)

    def needed_word(self, wanted: str, *, regex: bool = False) -> ShellWord:
        self.skip_blanks()
        if word := self.word(regex=regex):
            return self.with_tildes(word)
        raise self.unexpected(wanted)

    def arguments(self) -> list[ShellWord]:
        """The word that starts here, after brace expansion. Empty if none does."""
        start = self.at
        word = self.word()
        if word is None:
            return []
        written = self.text[start : self.at]
        if "{" in written and ("," in written or ".." in written):
            texts = _expand_braces(self._brace_tokens(word, start), self.budget)
            if texts != [written]:
                origin = Value("", word.position)
                words = [type(self)(text, origin, self.budget).word() for text in texts]
                return [self.with_tildes(word) for word in words if word] or [word._replace(parts=[], plain=None)]
        return [self.with_tildes(word) if "~" in written else word]

    def _brace_tokens(self, word: ShellWord, start: int) -> list[str]:
        tokens = []
        for part in word.parts:
            if type(part) is Piece and part.mode == BARE:
                tokens += [self.text[start : part.start], *re.split("([{,}])", part.text)]
                start = part.end
        return [token for token in (*tokens, self.text[start : self.at]) if token]

    def simple(self) -> Simple:
        start = end = self.at
        assignments: list[Assignment] = []
        words: list[ShellWord | Assignment] = []
        redirects: list[Redirect] = []
        name = None
        while not self.text.startswith("\n", self.at):
            if redirect := self.redirect():
                redirects.append(redirect)
            elif (not words or name in DECLARATIONS) and (assignment := self._assignment(named=True)):
                (words if words else assignments).append(assignment)
            elif found := self.arguments():
                name = name if words else found[0].plain
                words += found
                if name in ("eval", "let") and self.text.startswith("=(", self.at - 1):
                    words[-1] = self._with_parentheses(found[-1])
            else:
                break
            end = self.at
            self.skip_blanks()
        if end == start:
            raise self.unexpected("a command")
        return Simple(assignments, words, redirects, self.locator.locate(start, end))

    def _with_parentheses(self, word: ShellWord) -> ShellWord:
        """`eval a=(b c)` is the one place where an argument may hold them."""
        start = self.at
        self.at += 1
        inner = self.until(")", quoted=False, opened_at=start)
        self.at += 1
        opener, closer = self.literal("(", True, start, start), self.literal(")", True, self.at, self.at)
        return word._replace(parts=[*word.parts, opener, *inner.parts, closer], plain=None)

    def _assignment(self, *, named: bool) -> Assignment | None:
        start = self.at
        if not (found := _ASSIGNMENT.match(self.text, start)) or (named and not found[1]):
            return None
        name, sign, subscript, self.at = found[1], found[2], None, found.end()
        if not sign:
            self.at += 1
            subscript = self.until("]", quoted=False, opened_at=start)
            self.at += 1
            if not (sign := next(filter(self.take, ("=", "+=")), "")):
                self.at = start
                return None
        value: ShellWord | list[ShellWord | Assignment]
        if name and self.text.startswith("(", self.at):
            value = self._elements()
        else:
            value = self.word() or self.word_of([], self.at)
            value = self.with_tildes(value, assigned=True) if "~" in self.text[start : self.at] else value
        return Assignment(name, subscript, sign == "+=", value, self.locator.locate(start, self.at))

    def _elements(self) -> list[ShellWord | Assignment]:
        opened_at, self.at = self.at, self.at + 1
        elements: list[ShellWord | Assignment] = []
        while True:
            self.skip_lines()
            character = self.peek()
            if character == ")":
                self.at += 1
                return elements
            if not character:
                raise self.unclosed("(", ")", opened_at)
            if character == "[" and (element := self._assignment(named=False)):
                elements.append(element)
            elif words := self.arguments():
                elements += words
            else:
                raise self.unexpected("an array element or `)`")

    def redirect(self) -> Redirect | None:
        found = _REDIRECT.match(self.text, self.at)
        if not found or (found[1] and found[2][0] == "&"):
            return None
        self.at = found.end()
        number, operator = found[1] or ("0" if found[2][0] == "<" else "1"), found[2]
        self.skip_blanks()
        start = self.at
        redirect = Redirect(int(number) if number.isdigit() else 10, operator, self.needed_word("a file name"))
        if operator in ("<<", "<<-"):
            redirect.target = redirect.target._replace(plain=self.text[start : self.at])
            self._documents.append(redirect)
        return redirect

    def _document(self, redirect: Redirect) -> ShellWord:
        written = redirect.target.plain or ""
        delimiter = re.sub(r"""\\(.)|['"]""", r"\1", written)
        tabs = "\t*" if redirect.operator == "<<-" else ""
        self.budget.spend(20 + len(delimiter))
        found = re.compile(rf"(?m)^{tabs}{re.escape(delimiter)}(?:$\n?|(?=\)))").search(self.text, self.at)
        start = self.at
        end, self.at = found.span() if found else (len(self.text), len(self.text))
        body = re.sub(r"(?m)^\t+", "", self.text[start:end]) if tabs else self.text[start:end]
        if delimiter == written:
            try:
                return type(self)(body, Shifted(self.locator, start), self.budget).document()
            except ShellSyntaxError:
                pass  # Bash finds this only when it runs the command, and carries on.
        return ShellWord([self.literal(body, True, start, end)], None, self.locator.locate(start, end), self.locator)


def _expand_braces(tokens: Sequence[str], budget: Budget) -> list[str]:
    """Each unquoted `{`, `,` and `}` is a token of its own; no other token is one of those."""
    words = [""]
    done = index = 0
    while index < len(tokens):
        if tokens[index] == "{" and (group := _brace_group(tokens, index, budget)):
            choices, end = group
            between = "".join(tokens[done:index])
            budget.check_items(len(words) * len(choices))
            budget.spend(len(words) * len(choices) // 4)
            budget.check_text(len(words) * len(choices) * (len(words[0]) + len(between) + max(map(len, choices))))
            words = [word + between + choice for word in words for choice in choices]
            done = index = end
        else:
            index += 1
    rest = "".join(tokens[done:])
    budget.check_text(len(words) * len(rest))
    return [word + rest for word in words]


def _brace_group(tokens: Sequence[str], start: int, budget: Budget) -> tuple[list[str], int] | None:
    """The choices of the group that opens at `start`, and the index after it."""
    depth, cuts = 0, [start]
    for index in range(start + 1, len(tokens)):
        budget.spend()
        token = tokens[index]
        if token == "{":
            depth += 1
        elif token == "}" and depth:
            depth -= 1
        elif token == "," and not depth:
            cuts.append(index)
        elif token == "}" and len(cuts) > 1:
            choices: list[str] = []
            with budget:
                for begin, end in zip(cuts, [*cuts[1:], index], strict=True):
                    choices += _expand_braces(tokens[begin + 1 : end], budget)
            return choices, index + 1
        elif token == "}" and index == start + 2 and (choices := _brace_range(tokens[start + 1], budget)):
            return choices, index + 1
    return None


def _brace_range(text: str, budget: Budget) -> list[str]:
    found = re.fullmatch(r"(?a)(?:(-?\d{1,18})\.\.(-?\d{1,18})|([a-zA-Z])\.\.([a-zA-Z]))(?:\.\.(-?\d{1,18}))?", text)
    if not found:
        return []
    first, last = (int(found[1]), int(found[2])) if found[1] else (ord(found[3]), ord(found[4]))
    step = abs(int(found[5] or 1)) or 1
    numbers = range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
    budget.check_items(len(numbers))
    if not found[1]:
        return [chr(code) if chr(code).isalpha() else f"\\{chr(code)}" for code in numbers]
    padded = any(re.match(r"-?0\d", end) for end in found.group(1, 2))
    width = max(map(len, found.group(1, 2))) if padded else 0
    return [str(number).zfill(width) for number in numbers]
