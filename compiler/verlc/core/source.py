"""Users' text, and places in it."""

import codecs
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

from verlc.core.errors import InputError

MAX_FILE_BYTES = 1 << 20
_SMALL_FILE_BYTES = 1 << 16
COMMAND_LINE = "<command line>"

_unsaved: dict[str, str] = {}


class Position(NamedTuple):
    """A stretch of one line. Lines and columns count from 1, in characters."""

    file: str
    line: int
    column: int
    length: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@dataclass(frozen=True)
class Source:
    """A file's text as saved: line endings and a leading byte-order mark are kept, since bash sees them."""

    name: str
    text: str

    @cached_property
    def lines(self) -> list[str]:
        """The lines as an editor shows them."""
        return [line.removesuffix("\r") for line in self.text.removeprefix("\ufeff").split("\n")]

    def line(self, number: int) -> str:
        """Empty past the end."""
        return "".join(self.lines[number - 1 : number])

    @classmethod
    def read(cls, path: str | Path) -> "Source":
        text = _unsaved.get(os.path.realpath(path)) if _unsaved else None
        return cls(str(path), _decode(path, _read_bytes(path)) if text is None else text)

    @classmethod
    def of_words(cls, words: Sequence[str]) -> "Source":
        """The words after `--` as a file with one word a line, so that they have positions too."""
        return cls(COMMAND_LINE, "\n".join(word.replace("\n", " ") for word in words))


def line_at(position: Position, sources: Mapping[str, Source]) -> str | None:
    lines = sources[position.file].lines if position.file in sources else []
    return lines[position.line - 1] if 0 < position.line <= len(lines) else None


@contextmanager
def unsaved(texts: Mapping[str, str]) -> Iterator[None]:
    """Within the block, the files at these real paths read as these texts. Blocks may nest."""
    outer = dict(_unsaved)
    _unsaved.update(texts)
    try:
        yield
    finally:
        _unsaved.clear()
        _unsaved.update(outer)


def is_unsaved(path: str) -> bool:
    return os.path.realpath(path) in _unsaved


def read_up_to(file: BinaryIO, most: int) -> bytes:
    """`read(most)` would set that much memory aside for each small file."""
    start = file.read(min(most, _SMALL_FILE_BYTES))
    return start + file.read(most - len(start)) if len(start) == _SMALL_FILE_BYTES else start


def _read_bytes(path: str | Path) -> bytes:
    if path == "":
        raise InputError("the input's name is empty", "check that the variable which holds it is set")
    try:
        with Path(path).open("rb") as file:
            content = read_up_to(file, MAX_FILE_BYTES + 1)
    except IsADirectoryError:
        raise InputError(f"{path} is a folder", "name a file in it") from None
    except FileNotFoundError:
        raise InputError(f"{path} does not exist", f"check the path; it is looked up from {Path.cwd()}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "check the path and its permissions") from None
    if len(content) > MAX_FILE_BYTES:
        message = f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB"
        raise InputError(message, "check that this is the script or config that you meant")
    return content


def _decode(path: str | Path, content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{path} is saved as UTF-16, which bash and upstream cannot read", "save it as UTF-8")
    if b"\0" in content:
        raise InputError(f"{path} holds NUL bytes, so it is not UTF-8 text", "name a script or YAML saved as UTF-8")
    # Bash does not mind a comment in another encoding, so stray bytes survive as surrogates.
    text = content.decode("utf-8", "surrogateescape")
    # To YAML a lone carriage return ends a line. To bash it does not.
    return text.replace("\r", "\n") if "\n" not in text and str(path).lower().endswith((".yaml", ".yml")) else text
