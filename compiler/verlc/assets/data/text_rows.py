"""The rows of a data file in any text format."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from verlc.assets.data.columns import is_blank
from verlc.assets.data.delimited import delimited_rows
from verlc.assets.data.json_rows import json_rows
from verlc.assets.names import DATA_SUFFIXES
from verlc.core.errors import InputError

DELIMITED_SUFFIXES = (".csv", ".tsv")
TEXT_SUFFIXES = tuple(suffix for suffix in DATA_SUFFIXES if suffix != ".parquet")


def text_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row with its line number, or its place in a JSON array. Empty rows are skipped."""
    with reading(path):
        for number, row in delimited_rows(path) if path.suffix.lower() in DELIMITED_SUFFIXES else json_rows(path):
            if not isinstance(row, dict):
                problem = f"{path}, row {number}: a row must be an object with columns, not {json.dumps(row)[:60]}"
                raise InputError(problem, 'write each row as {"prompt": ...}')
            if not all(map(is_blank, row.values())):
                yield number, row


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text", "save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
