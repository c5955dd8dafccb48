"""Places and changes in a text, as an editor counts them."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from difflib import SequenceMatcher
from os.path import commonprefix

from lsprotocol import types
from pygls.workspace import PositionCodec

from verlc.core.source import Position
from verlc.lint.fix.edits import newline_of

BOM = "\ufeff"

_LINE_END = re.compile(r"\r\n?|\n")


class EditorText:
    """The protocol ends a line at a lone CR too, and counts columns in the units that the editor chose."""

    def __init__(self, content: str, codec: PositionCodec) -> None:
        self.content = content
        self.lines = _LINE_END.split(content)
        self._codec = codec
        self._starts = [0, *(ending.end() for ending in _LINE_END.finditer(content))]

    def cursor(self, place: types.Position) -> tuple[int, int]:
        """The line and the column in characters, both from 0. A place past the end is at the end."""
        if place.line >= len(self.lines):
            return len(self.lines) - 1, len(self.lines[-1])
        units = 0
        for column, char in enumerate(self.lines[place.line]):
            if units >= place.character:
                return place.line, column
            units += self._codec.client_num_units(char)
        return place.line, len(self.lines[place.line])

    def span(self, line: int, start: int, end: int) -> types.Range:
        return types.Range(self._place(line, start), self._place(line, end))

    def range_of(self, position: Position) -> types.Range:
        before = self.content.split("\n")[: position.line - 1]
        offset = sum(map(len, before)) + len(before) + position.column - 1
        line = bisect_right(self._starts, offset) - 1
        start = offset - self._starts[line]
        return self.span(line, start, start + position.length)

    def edits_to(self, wanted: str) -> list[types.TextEdit]:
        """Small edits, so that marks and the cursor stay put. Only the editor can change how lines end."""
        return list(self._edits(_ended(self.lines), _ended(_LINE_END.split(wanted))))

    def _edits(self, old: list[str], new: list[str]) -> Iterator[types.TextEdit]:
        for change, first, last, new_first, new_last in SequenceMatcher(None, old, new).get_opcodes():
            if change == "equal":
                continue
            gone, come = "".join(old[first:last]), "".join(new[new_first:new_last])
            head = len(commonprefix([gone, come]))  # noqa: RUF071 (these are no paths)
            tail = len(commonprefix([gone[head:][::-1], come[head:][::-1]]))  # noqa: RUF071
            span = types.Range(self._after(first, gone[:head]), self._after(first, gone[: len(gone) - tail]))
            yield types.TextEdit(span, come[head : len(come) - tail].replace("\n", newline_of(self.content)))

    def _after(self, line: int, passed: str) -> types.Position:
        return self._place(line + passed.count("\n"), len(passed.rpartition("\n")[2]))

    def _place(self, line: int, column: int) -> types.Position:
        return types.Position(line, self._codec.client_num_units(self.lines[line][:column]))


def _ended(lines: list[str]) -> list[str]:
    """The last line has no ending, so it matches only a last line, and no change starts past it."""
    return [*(f"{line}\n" for line in lines[:-1]), lines[-1]]
