"""A change to a stretch of a file's text."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from verlc.source import Position, Source


class Edit(NamedTuple):
    file: str
    start: int
    end: int
    text: str
    safe: bool = False

    def touches(self, other: Edit) -> bool:
        meets = self.start <= other.end and other.start <= self.end
        return meets and os.path.realpath(self.file) == os.path.realpath(other.file)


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
