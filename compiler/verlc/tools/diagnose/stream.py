"""Reading a log of any size as windows of bytes."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple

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
        data, start = b"", 0
        for chunk in self._chunks():
            data += chunk
            if len(data) - start >= CHUNK + CONTEXT:
                end = len(data) - CONTEXT
                yield Window(data, start, end)
                start = min(end, CONTEXT)
                data = data[end - start :]
        yield Window(data, start, len(data))

    def _chunks(self) -> Iterator[bytes]:
        if self.name == "-" and sys.stdin is None:
            raise InputError("standard input is closed", "pipe the log in, or name its file")
        try:
            with ExitStack() as stack:
                file = sys.stdin.buffer if self.name == "-" else stack.enter_context(Path(self.name).open("rb"))
                yield from _as_utf8(self._unpacked(file))
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror or error}", "name the job's log file") from None

    def _unpacked(self, file: IO[bytes]) -> Iterator[bytes]:
        head = file.read(8)
        for magic, name in _OTHER_FORMATS.items():
            if head.startswith(magic):
                raise InputError(f"{self.name} is compressed with {name}", "unpack it into `verlc diagnose -`")
        whole = io.BufferedReader(_PeekedStream(head, file), CONTEXT)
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


class _PeekedStream(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot seek."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """PowerShell's redirection writes UTF-16. Small pieces are joined, as gzip gives a few kilobytes at a time."""
    decoder, pending = None, bytearray()
    for number, chunk in enumerate(chunks):
        if number == 0 and chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            decoder = codecs.getincrementaldecoder("utf-16")("replace")
        pending += decoder.decode(chunk).encode() if decoder else chunk
        if len(pending) >= CHUNK:
            yield bytes(pending)
            pending.clear()
    yield bytes(pending)
