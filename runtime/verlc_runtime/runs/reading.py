"""Reading a run's manifest and logs, one record at a time. Whatever is damaged is named."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from verlc.core.errors import InputError, VerlcError
from verlc_runtime.runs.records import MANIFEST, RUN_FORMAT, Manifest, Record, Stored

RESTORE = "restore the run folder from a copy"

S = TypeVar("S", bound=Stored)
R = TypeVar("R", bound=Record)


class DamageError(VerlcError):
    def __init__(self, message: str) -> None:
        super().__init__(message, RESTORE)


def find_run(folder: Path, runs_dir: Path = Path("runs")) -> Path:
    """A run's id alone stands for its folder."""
    return runs_dir / folder if not folder.exists() and (runs_dir / folder).is_dir() else folder


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        text = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"{folder} is not a run: cannot read {path}: {error.strerror}",
            "give a folder that `verlc train` wrote, such as runs/ID",
        ) from None
    return parse(Manifest, text, str(path))


def read_log(folder: Path, log: type[R], completed: bool) -> Iterator[R]:
    path = folder / log.file
    try:
        with path.open("rb") as lines:
            for number, line in enumerate(lines, start=1):
                if not completed and not line.endswith(b"\n"):
                    return  # The writer is, or was, in the middle of it.
                yield parse(log, line, f"{path}, line {number}")
    except OSError as error:
        raise DamageError(f"cannot read {path}: {error.strerror}") from None


def parse(kind: type[S], text: bytes, place: str) -> S:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        raise DamageError(f"{place} is corrupt: it is not valid JSON") from None
    version = fields.get("run_format") if isinstance(fields, dict) else None
    if not isinstance(version, int):
        raise DamageError(f"{place} is corrupt: it has no `run_format`")
    if version > RUN_FORMAT:
        raise VerlcError(f"{place} has run format {version}, but this verlc reads up to {RUN_FORMAT}", "upgrade verlc")
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise DamageError(f"{place} is corrupt: `{key}`: {fault['msg'].lower()}") from None
