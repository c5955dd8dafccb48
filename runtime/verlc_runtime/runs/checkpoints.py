"""Checkpoints: written whole or not at all, and checked against their digests and the logs before they are trusted."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from verlc_runtime.identity import file_digest, hash_start
from verlc_runtime.runs.disk import writing
from verlc_runtime.runs.reading import DamageError, parse
from verlc_runtime.runs.records import CHECKPOINTS, FINAL, LOGS, CheckpointFiles, RunPosition, SizeAndDigest

CONTENTS = "checkpoint.json"
POSITION = "position.json"
STATE = "state"
_PARTIAL, _DISCARDED = ".partial", ".discarded"


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    position: RunPosition
    contents: CheckpointFiles

    @property
    def identity(self) -> str:
        """A digest of its weights and optimisers. A replay on the same placement gives the same one."""
        digests = [mark.sha256 for name, mark in self.contents.files.items() if name.startswith(f"{STATE}/")]
        return hashlib.sha256("".join(digests).encode()).hexdigest()

    def check_files(self, *, by_digest: bool = True) -> None:
        for name, mark in self.contents.files.items():
            _check_file(self.folder / name, mark, by_digest)

    def check_logs(self) -> None:
        for log in LOGS:
            path, mark = self.folder.parents[1] / log.file, self.position.logs[log.file]
            if not path.is_file() or hash_start(path, mark.size).hexdigest() != mark.sha256:
                raise DamageError(f"the first {mark.size} bytes of {path} are not those that {self.folder} recorded")


def step_name(position: RunPosition) -> str:
    return f"step-{position.actor_updates:06}"


def list_checkpoints(run: Path) -> list[Path]:
    """From the oldest to the newest."""
    found = [path for path in (run / CHECKPOINTS).glob("*") if re.fullmatch(rf"step-\d+|{FINAL}", path.name)]
    return sorted(found, key=lambda path: (path.name == FINAL, len(path.name), path.name))


def checkpoints_after(run: Path, checkpoint: Checkpoint | None) -> list[Path]:
    """The newest first."""
    found = list_checkpoints(run)
    return found[[path.name for path in found].index(checkpoint.folder.name) + 1 if checkpoint else 0 :][::-1]


def read_checkpoint(folder: Path) -> Checkpoint:
    """Only its two small files are checked here."""
    try:
        contents = parse(CheckpointFiles, (folder / CONTENTS).read_bytes(), str(folder / CONTENTS))
        if POSITION not in contents.files:
            raise DamageError(f"{folder / CONTENTS} is corrupt: it does not list {POSITION}")
        _check_file(folder / POSITION, contents.files[POSITION], by_digest=True)
        return Checkpoint(
            folder, parse(RunPosition, (folder / POSITION).read_bytes(), str(folder / POSITION)), contents
        )
    except OSError as error:
        raise DamageError(f"cannot read {error.filename}: {error.strerror}") from None


def _check_file(path: Path, mark: SizeAndDigest, by_digest: bool) -> None:
    if not os.path.isfile(path):
        raise DamageError(f"{path} is missing")
    if path.stat().st_size != mark.size:
        raise DamageError(f"{path} has {path.stat().st_size} bytes, not {mark.size}")
    if by_digest and file_digest(path) != mark.sha256:
        raise DamageError(f"{path} does not match its checksum")


@contextmanager
def writing_checkpoint(run: Path, name: str, position: RunPosition) -> Iterator[Path]:
    """Yield a folder to fill. It takes its name only once everything in it is on disk."""
    target = run / CHECKPOINTS / name
    partial = target.with_name(_PARTIAL)
    try:
        with writing(run, f"cannot write {target}"):
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            yield partial
            (partial / POSITION).write_text(position.model_dump_json(indent=2) + "\n")
            files = sorted(filter(Path.is_file, partial.rglob("*")))
            with ThreadPoolExecutor() as threads:
                names = (file.relative_to(partial).as_posix() for file in files)
                marks = dict(zip(names, threads.map(_size_and_digest, files), strict=True))
            (partial / CONTENTS).write_text(CheckpointFiles(files=marks).model_dump_json(indent=2) + "\n")
            for path in (*partial.rglob("*"), partial):
                sync_path(path)
            # While only the critic learns, the actor's count stands still, and the name comes up again.
            with _discarding(target):
                partial.rename(target)
            sync_path(target.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _size_and_digest(file: Path) -> SizeAndDigest:
    return SizeAndDigest(size=file.stat().st_size, sha256=file_digest(file))


def drop_old_checkpoints(run: Path, keep: int | None, *, upto: Checkpoint | None = None) -> None:
    """The newest, or `upto` and all after it, always stay.

    A temporary one stays only if it is the second newest, and never in place of one that the recipe asked for.
    """
    for name in (_PARTIAL, _DISCARDED):
        shutil.rmtree(run / CHECKPOINTS / name, ignore_errors=True)
    found = list_checkpoints(run)
    older = found[: found.index(upto.folder) if upto else -1]
    asked = [folder for folder in older if not _is_temporary(folder)]
    spare = [folder for folder in older[-1:] if folder not in asked]
    staying = [*reversed(asked), *spare][: keep and keep - 1]
    for folder in older:
        if folder not in staying:
            with writing(run, f"cannot remove {folder}"), _discarding(folder):
                pass


def _is_temporary(folder: Path) -> bool:
    try:
        return read_checkpoint(folder).position.temporary
    except DamageError:
        return False


@contextmanager
def _discarding(folder: Path) -> Iterator[None]:
    """The name is free inside the block, and no half-removed folder ever has it."""
    hidden = folder.with_name(_DISCARDED)
    shutil.rmtree(hidden, ignore_errors=True)
    if folder.exists():
        folder.rename(hidden)
    yield
    shutil.rmtree(hidden, ignore_errors=True)


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
