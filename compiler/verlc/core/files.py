"""Writing users' files safely, and finding the data that ships with verlc."""

import errno
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from verlc.core.errors import InputError, VerlcError


def bundled(folder: str) -> Path:
    """`profiles`, `schemas` or `examples`: inside the package when installed, at the root of a checkout."""
    package = Path(__file__).resolve().parents[1]
    installed = package / "_data" / folder
    return installed if installed.is_dir() else package.parents[1] / folder


def read_bundled(path: Path) -> Any:
    """A JSON or TOML file that ships with verlc. A wheel has a JSON copy of each TOML file, which loads faster."""
    copy = path if path.suffix == ".json" else Path(f"{path}.json")
    return json.loads(copy.read_bytes()) if copy is path or copy.exists() else parse_toml(path.read_text("utf-8"))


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
    temporary = _beside(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            if path.is_file():
                _take_on(path, temporary)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}", "choose a place you can write to") from None


def write_text(path: Path, text: str) -> None:
    """Write atomically, with the line endings that `text` has."""
    with replacing(path) as temporary:
        temporary.write_bytes(text.encode("utf-8", "surrogateescape"))


def edit_file(path: Path, content: bytes) -> None:
    """Change a user's file, and keep its owner, permissions and hard links. Raises OSError with the file as it was.

    Replacing comes first, since bash goes on reading a script while it runs and must not find it changed.
    """
    if path.stat().st_nlink == 1:
        temporary = _beside(path)
        try:
            temporary.touch(0o600)
            temporary.write_bytes(content)
            if _take_on(path, temporary):
                temporary.replace(path)
                return
        except OSError:
            pass  # A folder that is not ours, or a file that is a mount point.
        finally:
            with suppress(OSError):
                temporary.unlink()
    _overwrite(path, content)


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}.tmp")


def _take_on(original: Path, copy: Path) -> bool:
    """Whether the copy could be given the owner and the access lists, as well as the mode."""
    status = original.stat()
    try:
        if (status.st_uid, status.st_gid) != (copy.stat().st_uid, copy.stat().st_gid):
            os.chown(copy, status.st_uid, status.st_gid)
        if sys.platform == "linux":
            for name in os.listxattr(original):
                os.setxattr(copy, name, os.getxattr(original, name))
    except OSError as error:
        return error.errno == errno.ENOTSUP and original.stat().st_uid == copy.stat().st_uid
    finally:
        copy.chmod(status.st_mode)
    return True


def _overwrite(path: Path, content: bytes) -> None:
    """What the file grows by is written first, so that a full disk shows before any old byte is lost."""
    size = path.stat().st_size
    try:
        with path.open("ab") as file:
            file.write(content[size:])
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        os.truncate(path, size)
        raise
    with path.open("r+b") as file:
        file.write(content)
        file.truncate()
