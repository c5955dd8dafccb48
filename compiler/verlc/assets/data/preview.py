"""A dataset file's columns and size, from a limited read. It is as strict about the format as upstream's loaders."""

import codecs
import csv
import io
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from verlc.assets.data import parquet
from verlc.assets.reading import CannotTellError, DamagedFileError, is_lfs_pointer, read_head
from verlc.core.caching import per_run

HEAD_BYTES = 1 << 20
_MAX_COUNTED_BYTES = 32 << 20
_BETWEEN_ROWS = re.compile(r"[\s,]*")


class DataPreview(NamedTuple):
    example: Mapping[str, Any]
    """Each column with a value of its shape, or None if that is not known."""
    rows: int | None
    values: Mapping[str, set[str]]
    """Texts that are known to occur, by column."""
    sample: tuple[Mapping[str, Any], ...] = ()
    """The first rows, where they can be read."""


@per_run
def preview_of(path: Path) -> DataPreview:
    head = read_head(path, HEAD_BYTES if path.suffix.lower() != ".parquet" else 64)
    if is_lfs_pointer(path):
        # The cluster's checkout probably has the file itself.
        raise CannotTellError
    if not head.strip():
        return DataPreview({}, 0, {})
    if path.suffix.lower() == ".parquet":
        return _read_parquet(path, head)
    if path.suffix not in (".json", ".jsonl", ".csv"):
        raise CannotTellError
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise DamagedFileError("is saved as UTF-16, not UTF-8")
    text, is_whole = head.decode("utf-8-sig", "replace"), len(head) < HEAD_BYTES
    if path.suffix == ".csv":
        return _read_csv(text, is_whole)
    rows = _json_rows(text, is_whole)
    if is_whole:
        return preview_of_rows(rows, len(rows))
    has_a_row_per_line = text.startswith("{") and "}\n{" in text.replace("\r", "")
    return preview_of_rows(rows, _count_lines(path) if has_a_row_per_line else None)


def _read_parquet(path: Path, head: bytes) -> DataPreview:
    if not head.startswith(parquet.MAGIC):
        raise DamagedFileError("is not a Parquet file")
    with path.open("rb") as file:
        if file.seek(-4, 2) < 8 or file.read() != parquet.MAGIC:
            raise DamagedFileError("is cut short, with no Parquet footer")
        try:
            footer = parquet.Footer(file)
        except ValueError:
            raise CannotTellError from None
    return DataPreview(footer.example, footer.rows, footer.values)


def _read_csv(text: str, is_whole: bool) -> DataPreview:
    try:
        columns, *rows = filter(None, csv.reader(io.StringIO(text, newline="")))
    except (csv.Error, ValueError):
        raise CannotTellError from None
    return DataPreview(dict.fromkeys(columns), len(rows) if is_whole else None, {})


def _json_rows(text: str, is_whole: bool) -> list[dict[str, Any]]:
    """Objects one after another, or in one array."""
    opening = re.match(r"\s*\[", text)
    at, rows, decode = opening.end() if opening else 0, [], json.JSONDecoder().raw_decode
    while (gap := _BETWEEN_ROWS.match(text, at)) and (at := gap.end()) < len(text):
        if opening and text[at] == "]":
            break
        try:
            row, at = decode(text, at)
        except json.JSONDecodeError as error:
            if is_whole:
                raise DamagedFileError(f"is not valid JSON at line {error.lineno}") from None
            break
        except (ValueError, RecursionError):
            raise CannotTellError from None
        if not isinstance(row, dict):
            raise CannotTellError
        rows.append(row)
    is_by_column = len(rows) == 1 and not opening and all(isinstance(part, list | dict) for part in rows[0].values())
    if is_by_column or not (rows or is_whole):
        raise CannotTellError
    return rows


def _count_lines(path: Path) -> int | None:
    if path.stat().st_size > _MAX_COUNTED_BYTES:
        return None
    with path.open("rb") as file:
        return sum(line.startswith((b"{", codecs.BOM_UTF8)) for line in file)


def preview_of_rows(rows: list[dict[str, Any]], count: int | None) -> DataPreview:
    example: dict[str, Any] = {}
    values: dict[str, set[str]] = {}
    for row in rows:
        for column, value in row.items():
            known = example.get(column)
            if known is None:
                example[column] = value
            elif isinstance(known, dict) and isinstance(value, dict) and not value.keys() <= known.keys():
                example[column] = {**value, **known}
            if isinstance(value, str):
                values.setdefault(column, set()).add(value)
    return DataPreview(example, count, values, tuple(rows))
