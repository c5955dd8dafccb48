"""Writing a run folder."""

import json
import math
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from verlc.errors import InputError, VerlcError
from verlc.files import write_text
from verlc_runtime.failures import cause, explained
from verlc_runtime.runs.records import LOGS, MANIFEST, EventRecord, Manifest, Record, Status

RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
CHECK_THE_DISK = "check the free space and the permissions, or choose another --runs-dir"


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def finite(metrics: Mapping[str, float]) -> dict[str, float | None]:
    """JSON has no NaN or infinity, so they are stored as null."""
    return {name: value if math.isfinite(value) else None for name, value in metrics.items()}


def choose_folder(runs_dir: Path, run_id: str | None) -> Path:
    """Where a new run will go, checked before any time is spent on it. Nothing is created."""
    if run_id is None:
        run_id = f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    if not RUN_ID.fullmatch(run_id):
        raise InputError(
            f"`{run_id}` cannot be a run id",
            "use up to 128 letters, digits, `.`, `_` and `-`, starting with a letter or digit; "
            "--runs-dir chooses the folder",
        )
    folder = runs_dir / run_id
    if os.path.lexists(folder):
        raise VerlcError(f"{folder} already exists", "choose another --run-id")
    parent = next(path for path in folder.absolute().parents if os.path.lexists(path))
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise InputError(f"cannot create {folder}: {parent} is not a writable folder", "choose another --runs-dir")
    return folder


class RunStore:
    def __init__(self, folder: Path, manifest: Manifest, configs: Mapping[str, str]) -> None:
        """Create the folder, with `configs` as config.NAME.yaml."""
        self.folder = folder
        self._manifest = manifest
        with explained(f"cannot create {folder}", CHECK_THE_DISK):
            folder.mkdir(parents=True)
            try:
                for name, text in configs.items():
                    write_text(folder / f"config.{name}.yaml", text)
                for log in LOGS:
                    (folder / log.file).touch()
                self.event("run_started")
                self._write_manifest()
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise

    def __enter__(self) -> "RunStore":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Record how the run ended."""
        if error is None:
            self._finish("completed", None)
            return
        # If the disk is what failed, this fails too, and the first error is the one to show.
        with suppress(VerlcError):
            if isinstance(error, KeyboardInterrupt):
                self._finish("interrupted", None)
            else:
                self._finish("failed", error.message if isinstance(error, VerlcError) else cause(error))

    def append(self, records: Sequence[Record]) -> None:
        """Add records of one kind to their log."""
        path = self.folder / records[0].file
        text = "".join(json.dumps(record.model_dump(), separators=(",", ":")) + "\n" for record in records)
        with explained(f"cannot write {path}", CHECK_THE_DISK), path.open("ab") as log:
            log.write(text.encode())

    def event(self, name: str, **details: Any) -> None:
        self.append([EventRecord(time=now(), event=name, details=details)])

    @contextmanager
    def checkpoint(self, name: str) -> Iterator[Path]:
        """Yield a folder to fill. It takes its name only once everything in it is on disk."""
        target = self.folder / name
        partial = target.with_name(f".{target.name}.partial")
        try:
            with explained(f"cannot write {target}", CHECK_THE_DISK):
                partial.mkdir(parents=True)
                yield partial
                for file in filter(Path.is_file, partial.rglob("*")):
                    with file.open("ab") as written:
                        os.fsync(written.fileno())
                partial.rename(target)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        self.event("checkpoint_saved", path=name)

    def _finish(self, status: Status, failure: str | None) -> None:
        self._manifest = self._manifest.model_copy(update={"status": status, "ended_at": now(), "failure": failure})
        try:
            self.event("run_ended", status=status, failure=failure)
        finally:
            self._write_manifest()

    def _write_manifest(self) -> None:
        write_text(self.folder / MANIFEST, json.dumps(self._manifest.model_dump(), indent=2) + "\n")
