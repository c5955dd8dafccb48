"""Finding data files and reading their rows."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verlc.assets.data.columns import find_column
from verlc.assets.data.splits import split_files
from verlc.assets.data.text_rows import TEXT_SUFFIXES, reading, text_rows
from verlc.core.errors import InputError
from verlc.core.suggest import closest
from verlc.recipe.local import DATA_FORMATS, DATA_SUFFIXES
from verlc_runtime.data.hub import fetch_split
from verlc_runtime.environment import require
from verlc_runtime.failures import cause

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?")
ROWS_AT_ONCE = 64


class MissingDataError(InputError):
    """The data is not on this machine."""


@dataclass(frozen=True)
class Origin:
    path: Path
    row: int
    """Counted from 1. In JSON Lines, CSV and TSV it is the line."""

    def __str__(self) -> str:
        return f"{self.path}, row {self.row}"


@dataclass(frozen=True)
class Row:
    origin: Origin
    columns: dict[str, Any]

    def name_of(self, name: str, remedy: str) -> str:
        """As this row spells it."""
        if (found := find_column(self.columns, name)) is None:
            guess = closest(name, list(self.columns))
            raise InputError(
                f"{self.origin}: there is no column `{name}`, only {', '.join(f'`{key}`' for key in self.columns)}",
                f"did you mean `{guess}`? {remedy}" if guess else remedy,
            )
        return found

    def fault(self, column: str, problem: str, remedy: str | None = None) -> InputError:
        return InputError(f"{self.origin}, column `{column}`: {problem}", remedy)


def find_files(entries: Iterable[str], *, download: bool = True, by_split: bool = True) -> list[Path]:
    """Without `by_split`, folders are read as they were by runs whose manifest lacks `data.by_split`."""
    return [file for entry in entries for file in _files_of(entry, download, by_split)]


def _files_of(entry: str, download: bool, by_split: bool) -> list[Path]:
    source, split = os.path.expanduser(entry), None
    if not os.path.exists(source) and (named := re.fullmatch(r"(.+)@([\w.]+)", source)):
        source, split = named.groups()
    path, is_folder = Path(source), os.path.isdir(source)
    if is_folder and split is None:
        return split_files(path) if by_split else _all_files(path)
    if is_folder and by_split and not _declares_splits(path) and (files := split_files(path, split)):
        return files
    on_hub = HUB_ID.fullmatch(source) and not os.path.exists(source) and not source.lower().endswith(DATA_SUFFIXES)
    if on_hub or is_folder:
        if not download:
            raise MissingDataError(f"{entry} is counted only when it is loaded")
        return fetch_split(source, split or "train")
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


def _all_files(folder: Path) -> list[Path]:
    files = (file for file in folder.iterdir() if file.suffix.lower() in (".parquet", ".jsonl", ".json"))
    return sorted(file for file in files if not file.name.startswith("."))


def _declares_splits(folder: Path) -> bool:
    """A data set's card can assign files to splits whatever their names."""
    card = folder / "README.md"
    return card.is_file() and b"\nconfigs:" in card.read_bytes()


def read_rows(path: Path) -> Iterator[Row]:
    with reading(path):
        for number, columns in text_rows(path) if path.suffix.lower() in TEXT_SUFFIXES else _table_rows(path):
            yield Row(Origin(path, number), columns)


def count_rows(path: Path) -> int:
    if path.suffix.lower() != ".parquet":
        return sum(1 for _ in read_rows(path))
    with reading(path), _open_parquet(path) as file:
        return int(file.metadata.num_rows)


def read_text(path: Path) -> str:
    with reading(path):
        return path.read_text(encoding="utf-8-sig")


@contextmanager
def _open_parquet(path: Path) -> Iterator[Any]:
    require(f"reading {path}", "pyarrow")
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except pyarrow.ArrowException as error:
        remedy = "it may be cut short or a Git LFS pointer: fetch or write it again"
        raise InputError(f"{path} is not valid Parquet: {cause(error)}", remedy) from None


def _table_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    return enumerate((row for batch in _table_batches(path) for row in _widened(batch).to_pylist()), start=1)


def _widened(batch: Any) -> Any:
    """A float32's 0.1 would read as 0.10000000149, so it goes to float64 by way of its digits."""
    import pyarrow

    def swapped(kind: Any, new: Any) -> Any:
        if pyarrow.types.is_struct(kind):
            return pyarrow.struct([field.with_type(swapped(field.type, new)) for field in kind])
        return new if pyarrow.types.is_float32(kind) else kind

    own = pyarrow.struct(batch.schema)
    if (wide := swapped(own, pyarrow.float64())) == own:
        return batch
    return batch.cast(pyarrow.schema(swapped(own, pyarrow.string()))).cast(pyarrow.schema(wide))


def _table_batches(path: Path) -> Iterator[Any]:
    if path.suffix == ".arrow":
        import pyarrow

        with pyarrow.OSFile(str(path)) as file:
            yield from pyarrow.ipc.open_stream(file)
    else:
        with _open_parquet(path) as file:
            yield from file.iter_batches(ROWS_AT_ONCE, use_threads=False)
