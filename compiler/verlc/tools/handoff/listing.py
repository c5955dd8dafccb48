"""Exported folders: they appear whole, and list their own files with checksums."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verlc.core.errors import InputError, VerlcError

BUNDLE, WEIGHTS = "provenance/bundle.json", "verlc-export.json"
FORMATS = {BUNDLE: ("bundle_format", 1), WEIGHTS: ("export_format", 1)}
EXPORT_AGAIN = "copy or export the folder again"


@dataclass(frozen=True)
class FileChecksum:
    size: int
    sha256: str


@dataclass(frozen=True)
class RunOrigin:
    run_id: str
    identity: str
    """The checkpoint's digest."""
    iterations: int
    actor_updates: int
    checkpoint: str | None = None
    """Its name. An earlier export, which lacks it, is of `final`."""


@dataclass(frozen=True)
class Listing:
    verlc_version: str
    run: RunOrigin
    files: dict[str, FileChecksum]
    """Every other file of the folder, by its path from there."""


def files_in(folder: Path) -> list[str]:
    """Without Python's caches, which appear once the reward has been imported."""
    found = (Path(place, name) for place, _, names in os.walk(folder) for name in names)
    return sorted(path.relative_to(folder).as_posix() for path in found if path.parent.name != "__pycache__")


def checksum_of(path: Path) -> FileChecksum:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            digest.update(block)
    return FileChecksum(path.stat().st_size, digest.hexdigest())


def checksums_in(folder: Path) -> dict[str, FileChecksum]:
    return {name: checksum_of(folder / name) for name in files_in(folder)}


def read_listing(folder: Path, name: str) -> dict[str, Any]:
    path, (key, newest) = folder / name, FORMATS[name]
    try:
        listing = json.loads(path.read_bytes())
    except OSError as error:
        remedy = "give a folder that `verlc export-verl` wrote"
        raise InputError(f"{folder} is not a bundle: cannot read {path}: {error.strerror}", remedy) from None
    except (ValueError, RecursionError):
        raise VerlcError(f"{path} is corrupt: it is not valid JSON", EXPORT_AGAIN) from None
    if not isinstance(listing, dict) or not isinstance(listing.get(key), int):
        raise VerlcError(f"{path} is corrupt: it has no `{key}`", EXPORT_AGAIN)
    if listing[key] > newest:
        kind = key.replace("_", " ")
        raise VerlcError(f"{path} has {kind} {listing[key]}, but this verlc reads up to {newest}", "upgrade verlc")
    if not isinstance(listing.get("files"), dict):
        raise VerlcError(f"{path} is corrupt: it has no `files`", EXPORT_AGAIN)
    return listing


def check_target(out: Path, listing: str, overwrite: bool) -> None:
    """`--overwrite` replaces an earlier export, and never a file that someone else put there."""
    if os.path.lexists(out) and not os.path.isdir(out):
        raise InputError(f"{out} is not a folder", "choose another --out")
    if Path.cwd().is_relative_to(os.path.realpath(out)):
        raise InputError(f"{out} holds the working directory, and an export replaces its folder", "name a new folder")
    if not (present := files_in(out)):
        return
    if not overwrite:
        raise VerlcError(f"{out} already exists", "choose another --out, or pass --overwrite")
    known = {listing, *read_listing(out, listing)["files"]} if listing in present else set()
    if other := next((name for name in present if name not in known), None):
        raise VerlcError(f"{out / other} is no part of an earlier export", "move it away, or choose another --out")


@contextmanager
def replacing_folder(out: Path) -> Iterator[Path]:
    """Yield an empty folder, which takes the place of `out` only when the block succeeds."""
    target = Path(os.path.realpath(out))
    partial, earlier = (target.with_name(f".{target.name}.{os.getpid()}.{kind}") for kind in ("partial", "earlier"))
    try:
        partial.mkdir(parents=True)
        yield partial
        if target.exists():
            target.rename(earlier)
        partial.rename(target)
    except OSError as error:
        place = f" ({error.filename})" if error.filename and not str(error.filename).startswith(str(partial)) else ""
        remedy = "check the free space and the permissions, or choose another --out"
        raise InputError(f"cannot write {out}: {error.strerror or error}{place}", remedy) from None
    finally:
        if os.path.exists(earlier) and not os.path.exists(target):
            earlier.rename(target)
        for folder in (partial, earlier):
            shutil.rmtree(folder, ignore_errors=True)
