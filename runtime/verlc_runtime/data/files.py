"""Finding data files and reading their rows."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verlc.errors import InputError
from verlc.suggest import closest
from verlc_runtime.data.hub import fetch_split
from verlc_runtime.environment import require
from verlc_runtime.failures import cause

SUFFIXES = (".parquet", ".jsonl", ".json")
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?")
ROWS_AT_ONCE = 64


class MissingDataError(InputError):
    """The data is not on this machine."""


@dataclass(frozen=True)
class Origin:
    path: Path
    row: int
    """Counted from 1. In JSON Lines it is the line."""

    def __str__(self) -> str:
        return f"{self.path}, row {self.row}"


@dataclass(frozen=True)
class Row:
    origin: Origin
    columns: dict[str, Any]

    def column(self, name: str, remedy: str) -> Any:
        if name not in self.columns:
            guess = closest(name, list(self.columns))
            raise InputError(
                f"{self.origin}: there is no column `{name}`, only {', '.join(f'`{key}`' for key in self.columns)}",
                f"did you mean `{guess}`? {remedy}" if guess else remedy,
            )
        return self.columns[name]

    def fault(self, column: str, problem: str, remedy: str | None = None) -> InputError:
        return InputError(f"{self.origin}, column `{column}`: {problem}", remedy)


def find_files(entries: Iterable[str], *, download: bool = True) -> list[Path]:
    return [file for entry in entries for file in _files_of(entry, download)]


def _files_of(entry: str, download: bool) -> list[Path]:
    source, split = os.path.expanduser(entry), None
    if not os.path.exists(source) and (named := re.fullmatch(r"(.+)@([\w.]+)", source)):
        source, split = named.groups()
    on_hub = HUB_ID.fullmatch(source) and not os.path.exists(source) and not source.lower().endswith(SUFFIXES)
    if on_hub or (split and os.path.isdir(source)):
        if not download:
            raise MissingDataError(f"{entry} is counted only when it is loaded")
        return fetch_split(source, split or "train")
    if split not in (None, "train") and os.path.isfile(source):
        raise InputError(f"{source} is one file, which has no split `{split}`", f"leave out `@{split}`")
    return _files_at(Path(source))


def _files_at(path: Path) -> list[Path]:
    with _reading(path):
        if path.is_dir():
            files = sorted(f for f in path.iterdir() if f.suffix.lower() in SUFFIXES and not f.name.startswith("."))
            if not files:
                raise InputError(f"{path} holds no .parquet, .jsonl or .json file", "point `data.train` at the files")
            return files
        if not path.exists():
            raise MissingDataError(
                f"{path} does not exist",
                "name local files or a hub data set; relative paths start at the working directory, "
                "and `verlc data sample` writes a file to try",
            )
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path} is not a .parquet, .jsonl or .json file", "convert it to one of these")
    return [path]


def read_rows(path: Path) -> Iterator[Row]:
    with _reading(path):
        for number, value in _json_values(path) if _is_json(path) else _table_values(path):
            origin = Origin(path, number)
            if not isinstance(value, dict) or not value:
                raise InputError(f"{origin}: a row must be an object with columns, not {json.dumps(value)[:60]}")
            yield Row(origin, value)


def count_rows(path: Path) -> int:
    if path.suffix.lower() != ".parquet":
        return sum(1 for _ in read_rows(path))
    with _reading(path), _open_parquet(path) as file:
        return int(file.metadata.num_rows)


def read_text(path: Path) -> str:
    with _reading(path):
        return path.read_text(encoding="utf-8-sig")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text", "save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None


def _is_json(path: Path) -> bool:
    return path.suffix.lower() in (".json", ".jsonl")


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


def _table_values(path: Path) -> Iterator[tuple[int, Any]]:
    return enumerate((row for batch in _table_batches(path) for row in batch.to_pylist()), start=1)


def _table_batches(path: Path) -> Iterator[Any]:
    if path.suffix == ".arrow":
        import pyarrow

        with pyarrow.OSFile(str(path)) as file:
            yield from pyarrow.ipc.open_stream(file)
    else:
        with _open_parquet(path) as file:
            yield from file.iter_batches(ROWS_AT_ONCE, use_threads=False)


def _json_values(path: Path) -> Iterator[tuple[int, Any]]:
    """Either suffix is used in the wild for both an array and JSON Lines, so the content decides."""
    with path.open(encoding="utf-8-sig") as file:
        lines = ((number, line) for number, line in enumerate(file, start=1) if line.strip())
        for position, (number, line) in enumerate(lines):
            if position == 0 and line.lstrip().startswith("["):
                yield from enumerate(_parse_json(path, number, line + file.read()), start=1)
            else:
                yield number, _parse_json(path, number, line)


def _parse_json(path: Path, first_line: int, text: str) -> Any:
    remedy = "the file must hold one JSON object a line, or one array of objects"
    try:
        return json.loads(text.rstrip())
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise InputError(f"{path}, {place}: not valid JSON: {error.msg}", remedy) from None
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path}, line {first_line}: not valid JSON: {cause(error)}", remedy) from None
