"""Reading a limited part of a user's file, and the two ways in which that can fail."""

import codecs
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from verlc.core.caching import per_run

_MAX_JSON_BYTES = 4 << 20


class DamagedFileError(Exception):
    """No trainer could read the file either. The text completes a sentence that starts with the file's name."""


class CannotTellError(Exception):
    """The file may well be sound, but verlc cannot learn from it what was asked."""


def read_head(path: Path, limit: int) -> bytes:
    """At most `limit` bytes. A pipe or device is never opened, as reading it could block."""
    if not path.is_file():
        raise CannotTellError
    with path.open("rb") as file:
        return file.read(limit)


def read_whole(path: Path, limit: int) -> bytes:
    if len(content := read_head(path, limit)) == limit:
        raise CannotTellError
    return content


def is_lfs_pointer(path: Path) -> bool:
    """Whether Git LFS has left a short text in place of the file."""
    return read_head(path, 64).startswith(b"version https://git-lfs")


@per_run
def read_json_object(path: Path) -> Mapping[str, Any]:
    """As strictly as Transformers and PEFT read their configs."""
    content = read_whole(path, _MAX_JSON_BYTES)
    if content.startswith(codecs.BOM_UTF8):
        raise DamagedFileError("starts with a byte-order mark")
    try:
        return parse_json_object(content.decode())
    except UnicodeDecodeError:
        raise DamagedFileError("is not UTF-8 text") from None


def parse_json_object(text: str) -> Mapping[str, Any]:
    try:
        found = json.loads(text)
    except json.JSONDecodeError as error:
        raise DamagedFileError(f"is not valid JSON at line {error.lineno}") from None
    except (ValueError, RecursionError):
        raise CannotTellError from None
    if not isinstance(found, dict):
        raise DamagedFileError("holds no JSON object")
    return found
