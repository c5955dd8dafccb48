"""Strings that remember where they were written."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol

from verlc.core.source import Position

NOWHERE = Position("", 0, 0)
"""The position of a value that no file holds, such as a variable of the caller's."""

# How a piece takes part in word splitting and patterns.
BARE, QUOTED, SPLIT, BREAK = range(4)
_MAX_PIECES = 4096


class Locator(Protocol):
    def locate(self, start: int, end: int) -> Position:
        """Where a stretch of the parsed text stands in the user's files."""


class LineLocator:
    """Locates offsets in a file."""

    def __init__(self, name: str, text: str) -> None:
        self._name = name
        self._starts = [0, *accumulate([len(line) + 1 for line in text.split("\n")])]
        self._last_line = len(self._starts) - 1

    def locate(self, start: int, end: int) -> Position:
        starts = self._starts
        line = bisect_right(starts, start, 0, self._last_line)
        if end >= starts[line]:
            end = starts[line] - 1
        return Position(self._name, line, start - starts[line - 1] + 1, end - start if end > start else 1)


class Shifted(NamedTuple):
    """Locates offsets in an excerpt, such as a here-document."""

    outer: Locator
    offset: int

    def locate(self, start: int, end: int) -> Position:
        return self.outer.locate(start + self.offset, end + self.offset)


class Piece(NamedTuple):
    """A stretch of a word, as written or as expanded. A BREAK stands between two elements of an array."""

    text: str
    mode: int
    locator: Locator
    start: int
    end: int
    value: "Value | None" = None
    assigned_at: Position | None = None

    def is_verbatim(self) -> bool:
        return self.value is None and self.end - self.start == len(self.text)


class Value:
    """A string. One that holds blanks keeps its pieces, so that words split from it can be located."""

    __slots__ = ("_starts", "assigned_at", "pieces", "position", "spread", "text")

    def __init__(
        self,
        text: str,
        position: Position = NOWHERE,
        assigned_at: Position | None = None,
        pieces: Sequence[Piece] = (),
        spread: str | None = None,
    ) -> None:
        self.text = text
        self.position = position
        self.assigned_at = assigned_at
        self.pieces = pieces
        self.spread = spread
        """For an unknown that stands for any number of words: a command that puts them in the array `v`."""
        self._starts: list[int] | None = None

    @classmethod
    def of(cls, pieces: Sequence[Piece], position: Position) -> "Value":
        """Join the pieces of the word at `position`. A variable that brings the key brings its position too."""
        filled = pieces if len(pieces) == 1 else [piece for piece in pieces if piece.text] or pieces
        text, assigned_at = "", None
        if filled and (carried := filled[0].value):
            if len(filled) == 1:
                return carried
            if "=" in carried.text:
                position, assigned_at, pieces = carried.position, carried.assigned_at, pieces[1:]
        for piece in pieces:
            assigned_at = piece.assigned_at or assigned_at
        for piece in filled:
            text += piece.text
        return cls(text, position, assigned_at, _flatten(filled) if has_blank(text) else ())

    @classmethod
    def joined(cls, values: Sequence["Value"], position: Position, separator: str) -> "Value":
        pieces = []
        for value in values:
            pieces += [Piece(value.text, QUOTED, value, 0, len(value.text), value), Piece(separator, BARE, value, 0, 0)]
        text = separator.join(value.text for value in values)
        return cls(text, position, None, _flatten([piece for piece in pieces if piece.text]))

    def slice(self, start: int, end: int) -> "Value":
        text = self.text[start:end]
        if not self.pieces:
            return Value(text, self.position, self.assigned_at)
        if self._starts is None:
            self._starts = [0, *accumulate(len(piece.text) for piece in self.pieces[:-1])]
        first = bisect_right(self._starts, start) - 1
        last = max(first, bisect_right(self._starts, end - 1) - 1)
        head, tail = self.pieces[first], self.pieces[last]
        if first == last and head.value is not None:
            return Value(text, head.value.position, head.value.assigned_at)
        begin = head.start + (start - self._starts[first] if head.is_verbatim() else 0)
        finish = tail.start + end - self._starts[last] if tail.is_verbatim() else tail.end
        if tail.locator is not head.locator or finish < begin:
            finish = head.end
        assigned = [piece.assigned_at for piece in self.pieces[first : last + 1] if piece.assigned_at]
        return Value(text, head.locator.locate(begin, finish), assigned[-1] if assigned else None)

    def locate(self, start: int, end: int) -> Position:
        return self.slice(start, end).position


def has_blank(text: str) -> bool:
    return " " in text or "\n" in text or "\t" in text


def _flatten(pieces: Sequence[Piece]) -> Sequence[Piece]:
    flat: list[Piece] = []
    for piece in pieces:
        flat += piece.value.pieces if piece.value is not None and piece.value.pieces else (piece,)
        if len(flat) > _MAX_PIECES:
            return ()
    return flat
