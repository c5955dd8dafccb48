"""Reading a log of any size as windows of bytes."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from verlc.core.errors import InputError

CHUNK = 1 << 22
CONTEXT = 1 << 19
"""Enough for the longest printed config after a line, and for a traceback among other ranks' output before it."""

_OTHER_FORMATS = {b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ": "xz", b"BZh91AY": "bzip2", b"PK\x03\x04": "zip"}


class Window(NamedTuple):
    """`data[start:end]` is new. What surrounds it is context, so that nothing is cut at a chunk's edge."""

    data: bytes
    start: int
    end: int


class Log:
    def __init__(self, name: str) -> None:
        self.name = name
        self.cut_short = False
        """Whether the compressed data ends early, as it does when the job is killed while writing it."""

    def windows(self) -> Iterator[Window]:
        data, start = bytearray(), 0
        for chunk in self._chunks():
            data += chunk
            if len(data) - start >= CHUNK + CONTEXT:
                end = len(data) - CONTEXT
                yield Window(bytes(data), start, end)
                start = min(end, CONTEXT)
                del data[: end - start]
        yield Window(bytes(data), start, len(data))

    def _chunks(self) -> Iterator[bytes]:
        if self.name == "-" and sys.stdin is None:
            raise InputError("standard input is closed", "pipe the log in, or name its file")
        try:
            with sys.stdin.buffer if self.name == "-" else Path(self.name).open("rb") as file:
                yield from _as_utf8(self._unpacked(file))
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror or error}", "name the job's log file") from None

    def _unpacked(self, file: Any) -> Iterator[bytes]:
        # A pipe cannot seek, and its own `peek` may give fewer bytes than a format's mark has.
        whole = io.BufferedReader(file, CONTEXT)
        head = whole.peek()
        for magic, name in _OTHER_FORMATS.items():
            if head.startswith(magic):
                raise InputError(f"{self.name} is compressed with {name}", "unpack it into `verlc diagnose -`")
        reader = gzip.GzipFile(fileobj=whole) if head.startswith(b"\x1f\x8b") else whole
        any_read = False
        try:
            # One read at a time, so that what comes before a break in the data is not lost.
            while chunk := reader.read1(CONTEXT):
                any_read = True
                yield chunk
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            if not any_read:
                raise InputError(f"{self.name} is a damaged gzip file: {error}", "copy it again") from None
            self.cut_short = True


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """PowerShell's redirection writes UTF-16."""
    first = next(chunks, b"")
    chunks = chain([first], chunks)
    is_utf16 = first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return map(str.encode, codecs.iterdecode(chunks, "utf-16", "replace")) if is_utf16 else chunks
