"""The rows of a CSV or TSV file. Cells stay text, so `007` and `1.10` keep their digits."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from verlc.assets.data.columns import PROMPT_COLUMNS, find_column
from verlc.assets.data.numbers import plain
from verlc.core.errors import InputError

_SEPARATORS = ",\t;|"
_TITLE_LINES = 10
_QUOTE = 'put a cell that holds a separator, a line break or a quote in double quotes, and write its quotes as ""'
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][+-]\d\d)?")
_WRITTEN_AS_FLOAT = re.compile(r".*(\.0|[eE][+-]\d\d)")
_WORD = re.compile(r"(?![eE][+-]\d)[^\W\d]")
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
# Only spaces that do not break count: "100 200" may be two numbers.
_SPACED_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}([\xa0\u202f]\d{3})+([.,]\d+)?")
_GAPS = ("", "nan", "na", "n/a", "#n/a", "null", "\\n")


def delimited_rows(path: Path) -> Iterator[tuple[int, dict[str, str | None]]]:
    """Each with the line that it starts on."""
    csv.field_size_limit(2**31 - 1)
    skipped, separator = _find_header(path)
    _, header = next(_records(path, skipped, separator), (0, [""]))
    names = [name.strip() for name in header]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{path} has two columns named `{twice[0]}`", "rename one of them")

    def rows() -> Iterator[tuple[int, dict[str, str]]]:
        for line, cells in _records(path, skipped, separator):
            if len(cells) < len(names) - (not names[-1]) or any(map(str.strip, cells[len(names) :])):
                raise InputError(
                    f"{path}, line {line}: the row has {len(cells)} cells, the header {len(names)}", _QUOTE
                )
            if cells != header:
                named = zip(names, cells, strict=False)
                yield line, {name or f"column_{at}": cell for at, (name, cell) in enumerate(named) if name or cell}

    numeric = set(filter(None, names))
    for _, row in rows():
        numeric = {name for name in numeric if row[name].strip().lower() in _GAPS or not _WORD.search(row[name])}
        if not numeric:
            break
    for line, row in rows():
        yield line, {name: _number(cell, separator) if name in numeric else cell or None for name, cell in row.items()}


def _find_header(path: Path) -> tuple[int, str]:
    """How many lines stand above the header, such as a title or Excel's `sep=;`, and the separator."""
    usual = "\t" if path.suffix.lower() == ".tsv" else ","
    with path.open(encoding="utf-8-sig") as file:
        lines = list(islice(file, _TITLE_LINES))
    candidates = []
    for index, line in enumerate(lines):
        if stated := re.fullmatch(r'"?sep=(.)"?\s*', line):
            return index + 1, stated[1]
        splits = {each: next(csv.reader([line], delimiter=each)) for each in usual + _SEPARATORS}
        separator, cells = max(splits.items(), key=lambda split: len(split[1]))
        if names := list(filter(None, map(str.strip, cells))):
            candidates.append((index, separator))
        if find_column(names, *PROMPT_COLUMNS):
            return index, separator
        if len(names) > 1 and not line.startswith("#"):
            break
    return candidates[0] if candidates else (0, usual)


def _records(path: Path, skipped: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    with path.open(encoding="utf-8-sig") as file:
        reader = csv.reader(islice(file, skipped, None), delimiter=separator, strict=True, skipinitialspace=True)
        line = skipped + 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = skipped + reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{path}, line {line}: a cell's quotes do not pair up: {error}", _QUOTE) from None


def _number(cell: str, separator: str) -> str | None:
    """Undoes what pandas and spreadsheets do to a column with no words."""
    if (text := cell.strip()).lower() in _GAPS:
        return None
    if _SPACED_THOUSANDS.fullmatch(text):
        text = "".join(text.split())
    # Where semicolons separate cells, a comma is the decimal mark.
    if separator == ";" and not _MAYBE_THOUSANDS.fullmatch(text):
        text = re.sub(r"\.(?=\d{3}(\.\d{3})*,)", "", text).replace(",", ".")
    if not _NUMBER.fullmatch(text):
        return cell
    return str(plain(float(text))) if _WRITTEN_AS_FLOAT.fullmatch(text) else text
