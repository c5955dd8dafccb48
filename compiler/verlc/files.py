"""Writing users' files safely, and finding the data that ships with verlc."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from verlc.errors import InputError, VerlcError


def bundled(folder: str) -> Path:
    """`profiles`, `schemas` or `examples`: inside the package when installed, at the root of a checkout."""
    package = Path(__file__).resolve().parent
    installed = package / "_data" / folder
    return installed if installed.is_dir() else package.parents[1] / folder


def read_bundled(path: Path) -> Any:
    """A JSON or TOML file that ships with verlc. A wheel has a JSON copy of each TOML file, which loads faster."""
    copy = path if path.suffix == ".json" else Path(f"{path}.json")
    return (
        json.loads(copy.read_bytes()) if copy is path or copy.exists() else parse_toml(path.read_text(encoding="utf-8"))
    )


def parse_toml(text: str) -> dict[str, Any]:
    """Raises ValueError for text that is not TOML."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("its lists or tables nest too deeply") from None


def refuse_existing(paths: Iterable[Path]) -> None:
    """Stop before anything is written if one of the outputs is already there."""
    if existing := [str(path) for path in paths if path.exists()]:
        verb = "exists" if len(existing) == 1 else "exist"
        raise VerlcError(f"{', '.join(existing)} already {verb}", "choose another --out, or pass --overwrite")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, and move it to `path` only when the block succeeds."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            if path.is_file():
                temporary.chmod(path.stat().st_mode)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}", "choose a place you can write to") from None


def write_text(path: Path, text: str) -> None:
    """Write atomically, with the line endings that `text` has."""
    with replacing(path) as temporary:
        temporary.write_bytes(text.encode("utf-8", "surrogateescape"))
