"""The local files that an entry of `data.train` or `validation.data` stands for."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from verlc.assets.data.splits import split_files
from verlc.assets.data.text_rows import reading, text_rows
from verlc.assets.names import DATA_FORMATS, DATA_SUFFIXES, is_hub_data
from verlc.core.errors import InputError, MissingExtraError


class MissingDataError(InputError):
    """The data is not on this machine."""


def split_entry(entry: str) -> tuple[str, str | None]:
    """The source and the split of `SOURCE[@SPLIT]`."""
    source = os.path.expanduser(entry)
    named = None if os.path.exists(source) else re.fullmatch(r"(.+)@([\w.]+)", source)
    return (named[1], named[2]) if named else (source, None)


def local_files(entry: str) -> list[Path]:
    """Empty if only the `datasets` library can find them: for a hub id, or a split that no file is named for."""
    source, split = split_entry(entry)
    path = Path(source)
    if os.path.isdir(source):
        return split_files(path, split)
    if not os.path.exists(source) and is_hub_data(source):
        return []
    with reading(path):
        if not path.exists():
            raise MissingDataError(
                f"{path} does not exist",
                "name local files or a hub data set; relative paths start at the working directory, "
                "and `verlc data sample` writes a file to try",
            )
    if split not in (None, "train"):
        raise InputError(f"{source} is one file, which has no split `{split}`", f"leave out `@{split}`")
    if path.suffix.lower() not in DATA_SUFFIXES:
        raise InputError(f"{path} is not a {DATA_FORMATS} file", "convert it to one of these")
    return [path]


def count_local_rows(entries: Iterable[str]) -> int:
    """Raises MissingDataError if an entry needs a download."""
    total = 0
    for entry in entries:
        if not (files := local_files(entry)):
            raise MissingDataError(f"{entry} is counted only when it is loaded")
        total += sum(map(count_file_rows, files))
    return total


def count_file_rows(path: Path) -> int:
    if path.suffix.lower() != ".parquet":
        return sum(1 for _ in text_rows(path))
    with open_parquet(path) as file:
        return int(file.metadata.num_rows)


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    if not find_spec("pyarrow"):
        raise MissingExtraError(f"reading {path}", "pyarrow", "train")
    import pyarrow
    import pyarrow.parquet

    try:
        with reading(path), pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except pyarrow.ArrowException as error:
        remedy = "it may be incomplete or a Git LFS pointer: fetch or write it again"
        raise InputError(f"{path} is not valid Parquet: {error}", remedy) from None
