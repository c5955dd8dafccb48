"""A change to a part of a file's text."""

import os
import re
from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import accumulate
from typing import NamedTuple

from verlc.core.source import Position, Source


class Edit(NamedTuple):
    file: str
    start: int
    end: int
    text: str
    safe: bool = False


class EditedSpans:
    """The spans that one round's edits change, in order within each file."""

    def __init__(self) -> None:
        self._real_path = cache(os.path.realpath)
        self._spans: dict[str, list[tuple[int, int]]] = defaultdict(list)

    def touches(self, edit: Edit) -> bool:
        spans = self._spans[self._real_path(edit.file)]
        after = bisect_right(spans, edit.end, key=lambda span: span[0])
        return after > 0 and spans[after - 1][1] >= edit.start

    def overlaps(self, edit: Edit) -> bool:
        """Like `touches`, but two removals or replacements may be neighbours."""
        return self.touches(edit._replace(start=edit.start + 1, end=edit.end - 1) if edit.end > edit.start else edit)

    def add(self, edits: Iterable[Edit]) -> None:
        for edit in edits:
            insort(self._spans[self._real_path(edit.file)], (edit.start, edit.end))


def applied(text: str, edits: Iterable[Edit]) -> str:
    for edit in sorted(set(edits), key=lambda edit: edit.start, reverse=True):
        text = text[: edit.start] + edit.text + text[edit.end :]
    return text


def offset_of(position: Position, source: Source) -> int:
    starts = _line_starts(source.text)
    return starts[min(position.line, len(starts)) - 1] + position.column - 1


@lru_cache(maxsize=8)
def _line_starts(text: str) -> list[int]:
    return [0, *accumulate(len(line) + 1 for line in text.split("\n"))]


def line_around(text: str, offset: int) -> tuple[int, int]:
    """Where the line starts, and where it ends before its line ending."""
    ending = re.compile(r"\r?\n|\Z").search(text, offset)
    return text.rfind("\n", 0, offset) + 1, ending.start() if ending else len(text)


def newline_of(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"
