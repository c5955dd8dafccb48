"""Finding data files and reading their rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verlc.assets.data.columns import find_column
from verlc.assets.data.files import count_file_rows, local_files, open_parquet, split_entry
from verlc.assets.data.text_rows import TEXT_SUFFIXES, reading, text_rows
from verlc.core.errors import InputError
from verlc.core.suggest import closest
from verlc_runtime.data.hub import fetch_split
from verlc_runtime.installation import require

ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class RowOrigin:
    path: Path
    row: int
    """Counted from 1. In JSON Lines, CSV and TSV it is the line."""

    def __str__(self) -> str:
        return f"{self.path}, row {self.row}"


@dataclass(frozen=True)
class Row:
    origin: RowOrigin
    columns: dict[str, Any]

    def name_of(self, name: str, remedy: str) -> str:
        """The column's name in this row, where its case and spacing may differ."""
        if (found := find_column(self.columns, name)) is None:
            guess = closest(name, list(self.columns))
            raise InputError(
                f"{self.origin}: there is no column `{name}`, only {', '.join(f'`{key}`' for key in self.columns)}",
                f"did you mean `{guess}`? {remedy}" if guess else remedy,
            )
        return found

    def fault(self, column: str, problem: str, remedy: str | None = None) -> InputError:
        return InputError(f"{self.origin}, column `{column}`: {problem}", remedy)


def find_files(entries: Iterable[str]) -> list[Path]:
    """It downloads what is not on this machine."""
    return [file for entry in entries for file in local_files(entry) or fetch_split(*split_entry(entry))]


def read_rows(path: Path) -> Iterator[Row]:
    with reading(path):
        for number, columns in text_rows(path) if path.suffix.lower() in TEXT_SUFFIXES else _table_rows(path):
            yield Row(RowOrigin(path, number), columns)


def count_rows(path: Path) -> int:
    return sum(batch.num_rows for batch in _table_batches(path)) if path.suffix == ".arrow" else count_file_rows(path)


def _table_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    return enumerate((row for batch in _table_batches(path) for row in _widened(batch).to_pylist()), start=1)


def _widened(batch: Any) -> Any:
    """A float32's 0.1 would read as 0.10000000149, so it is converted to text first, and then to float64."""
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
    require(f"reading {path}", "pyarrow")
    if path.suffix == ".arrow":
        import pyarrow

        with pyarrow.OSFile(str(path)) as file:
            yield from pyarrow.ipc.open_stream(file)
    else:
        with open_parquet(path) as file:
            yield from file.iter_batches(ROWS_AT_ONCE, use_threads=False)
