"""Text in which each character knows where it is written, so that a command keeps its places however it is built."""

import re
import shlex
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import SupportsIndex, TypeAlias

from verlc.core.source import Position, Source
from verlc.frontend.shell.values import BARE, NOWHERE, Piece, Value, has_blank

Mark: TypeAlias = tuple[str, int, int, int, Position | None]
"""A position's fields, and for a value that was put in, where that value is written."""
_UNMARKED: Mark = (*NOWHERE, None)
_SEARCH_WINDOW = 400
_SHELL_WORD = r"""(?s)(?:[^\s'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+"""


class Located(str):
    marks: list[Mark]

    def __new__(cls, text: str = "", marks: list[Mark] | None = None) -> "Located":
        self = super().__new__(cls, text)
        self.marks = [_UNMARKED] * len(text) if marks is None else marks
        return self

    def __getitem__(self, key: SupportsIndex | slice) -> "Located":
        return Located(super().__getitem__(key), self.marks[key] if isinstance(key, slice) else [self.marks[key]])

    def __add__(self, other: str) -> "Located":
        return joined([self, other])

    def __radd__(self, other: str) -> "Located":
        return joined([other, self])

    def trimmed(self) -> "Located":
        return self[len(self) - len(self.lstrip()) : len(self.rstrip())]

    def group(self, found: re.Match[str], group: int | str = 0) -> "Located":
        return self[slice(*found.span(group))]

    def locate(self, start: int, end: int) -> Position:
        """As much of the stretch as is written in one piece. A `+` or a quote that was put before it is passed over."""
        marks = self.marks[start : max(end, start + 1)] or self.marks[-1:]
        text = str.__getitem__(self, slice(start, min(end, start + 4)))
        signs = len(text) - len(text.lstrip("+~'\""))
        if 0 < signs < len(marks) and not _follows(marks[signs], marks[0], marks[0][2] + signs + 1):
            marks = marks[signs:]
        if (first := next((mark for mark in marks if mark[1]), None)) is None:
            return NOWHERE
        reach = first[2] + first[3]
        for mark in marks[marks.index(first) :]:
            if not _follows(mark, first, reach):
                break
            reach = max(reach, mark[2] + mark[3])
        return Position(first[0], first[1], first[2], reach - first[2])

    @property
    def position(self) -> Position:
        return self.locate(0, len(self))

    def as_value(self, otherwise: Position = NOWHERE) -> Value:
        """`otherwise` is the place of characters that no file holds."""
        text = self
        if otherwise is not NOWHERE and self.position is NOWHERE:
            text = standing_at(self, otherwise)
        assigned_at = next((mark[4] for mark in reversed(text.marks) if mark[4]), None)
        pieces = [Piece(str(text), BARE, text, 0, len(text))] if has_blank(text) else []
        return Value(str(text), text.position if text else otherwise, None if pieces else assigned_at, pieces)


def _follows(mark: Mark, first: Mark, reach: int) -> bool:
    """An escape leaves a gap of one column."""
    return mark[1] == first[1] and first[2] <= mark[2] <= reach + 1 and mark[0] == first[0]


def located(text: str) -> Located:
    return text if isinstance(text, Located) else Located(text)


@lru_cache(maxsize=8)
def of_source(source: Source) -> Located:
    """With Unix line endings, and without a byte-order mark."""
    name, lines = source.name, enumerate(source.lines, 1)
    marks: list[Mark] = [(name, number, at, 1, None) for number, line in lines for at in range(1, len(line) + 2)]
    return Located("\n".join(source.lines), marks[:-1])


def of_value(value: Value) -> Located:
    marks = [_UNMARKED] * len(value.text)
    for word in re.finditer(r"\S+", value.text):
        (file, line, column, length), count = value.locate(*word.span()), len(word[0])
        exact: list[Mark] = [(file, line, column + at, 1, value.assigned_at) for at in range(count)]
        marks[slice(*word.span())] = (
            exact if length == count else [(file, line, column, length, value.assigned_at)] * count
        )
    return Located(value.text, marks)


def standing_at(text: str, position: Position, assigned_at: Position | None = None) -> Located:
    return Located(text, [(*position, assigned_at)] * len(text))


def joined(texts: Iterable[str], separator: str = "") -> Located:
    parts = [located(part) for text in texts for part in (separator, text)][1:]
    return Located("".join(parts), [mark for part in parts for mark in part.marks])


def aligned(text: str, written: Located) -> Located:
    """`text` is `written` with its quotes, escapes or indentation taken out."""
    if text == written or not written:
        return written if text == written else Located(text)
    marks, at, last = [], 0, len(written) - 1
    for character in text:
        if character.isspace():
            found = at if written.startswith(character, at) else -1
            at += 2 * (character in "\n\t" and written.startswith(("\\n", "\\t"), at))
        else:
            found = written.find(character, at, at + _SEARCH_WINDOW)
        marks.append(written.marks[min(at, last) if found < 0 else found])
        at = at if found < 0 else found + 1
    return Located(text, marks)


class Builder:
    """Joins literal text and the values that references in it stand for."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._in_value = False

    def add(self, text: str) -> None:
        self._parts.append(text)
        last_word = re.split(r"\s", str(text)[-300:])
        self._in_value = "=" in last_word[-1] or (self._in_value and len(last_word) == 1)

    def fill(self, text: str, reference: Position) -> None:
        """An override stays where its key is written, so a value takes the place of the reference to it."""
        value = located(text)
        if value.position is NOWHERE:
            value = standing_at(value, reference)
        elif self._in_value and reference is not NOWHERE:
            end = len(re.split(r"\s", value, maxsplit=1)[0])
            value = standing_at(value[:end], reference, value.position) + value[end:]
        self.add(value)

    def built(self) -> Located:
        return joined(self._parts)


def substituted(pattern: str, replace: Callable[[re.Match[str]], str | None], text: Located) -> Located:
    """Like `re.sub`. A match for which `replace` gives None stays."""
    builder, done = Builder(), 0
    for found in re.finditer(pattern, text):
        if (new := replace(found)) is not None:
            builder.add(text[done : found.start()])
            builder.fill(new, text.locate(*found.span()))
            done = found.end()
    if not done:
        return text
    builder.add(text[done:])
    return builder.built()


def without(pattern: str, text: Located) -> Located:
    return substituted(pattern, lambda _: "", text)


def split_words(text: Located) -> list[Located]:
    """As `shlex.split` does. Raises ValueError if a quote is left open."""
    shlex.split(text)
    return [aligned(shlex.split(found[0])[0], text.group(found)) for found in re.finditer(_SHELL_WORD, text)]
