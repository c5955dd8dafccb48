"""Tables as text."""

import re
from collections.abc import Container, Iterable, Sequence
from itertools import zip_longest

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def aligned(rows: Iterable[Sequence[str]], *, right: Container[int] = (), indent: str = "") -> list[str]:
    """One line for each row, with two spaces between columns. The columns in `right` are aligned to the right."""
    table = list(rows)
    widths = [max(map(_width, column)) for column in zip_longest(*table, fillvalue="")]

    def padded(column: int, cell: str) -> str:
        space = " " * (widths[column] - _width(cell))
        return space + cell if column in right else cell + space

    return [(indent + "  ".join(padded(*each) for each in enumerate(row))).rstrip() for row in table]


def markdown_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """The cells must be Markdown already, with any `|` escaped."""
    return [_markdown_row(heading), "|---" * len(heading) + "|", *map(_markdown_row, rows)]


def _markdown_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _width(cell: str) -> int:
    return len(_COLOUR.sub("", cell))
