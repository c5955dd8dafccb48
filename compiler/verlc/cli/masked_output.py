"""Passing all that a run prints through the mask, whoever prints it: a reward, a library, C code or a child."""

import atexit
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast

from verlc.core.redaction import known_secrets, redact, remember

_DRAIN_SECONDS = 0.3


class _Masked:
    """A terminal that has gone is no reason to lose a run, so a write never fails."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with suppress(OSError):
            self._stream.write(redact(text))
        return len(text)

    def writelines(self, lines: list[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()

    def fileno(self) -> int:
        """A child that is handed this stream must write to the filter."""
        return 2

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.__stderr__ if name == "buffer" else self._stream, name)


@contextmanager
def output_to_stderr() -> Iterator[None]:
    """Keep standard output for the result, even if a reward prints from C, in a child process or at exit."""
    import ctypes

    with _masked_stderr():
        stdout, descriptor = sys.stdout, os.dup(1)
        os.dup2(2, 1)
        try:
            with redirect_stdout(sys.stderr):
                yield
        finally:
            stdout.flush()
            if os.name == "posix":
                ctypes.CDLL(None).fflush(None)
            os.dup2(descriptor, 1)
            os.close(descriptor)
            # Exit handlers run last to first, so this one precedes the reward's.
            atexit.register(os.dup2, 2, 1)


@contextmanager
def _masked_stderr() -> Iterator[None]:
    stream, encoding = sys.stderr, sys.stderr.encoding
    if stream is not sys.__stderr__:
        with redirect_stderr(cast(TextIO, _Masked(stream))):
            yield
        return
    # For the rest of the process, since a traceback and a reward's exit handlers come after the run.
    real = os.fdopen(os.dup(2), "w", buffering=1, encoding=encoding, errors="backslashreplace")
    # A process, so that the output of a crash is still shown; in its own session, so that it outlives Ctrl-C.
    command = [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import relay; relay()"]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=real, start_new_session=True)
    assert child.stdin is not None
    with child.stdin as pipe:
        pipe.write(json.dumps(known_secrets().values).encode() + b"\n")
        pipe.flush()
        os.dup2(pipe.fileno(), 2)
    sys.stderr = cast(TextIO, _Masked(real))
    atexit.register(_drain, child, real)
    yield


def _drain(child: subprocess.Popen[bytes], real: TextIO) -> None:
    with suppress(OSError, subprocess.TimeoutExpired):
        sys.stdout.flush()
        for descriptor in (1, 2):
            os.dup2(real.fileno(), descriptor)
        child.wait(_DRAIN_SECONDS)


def relay() -> None:
    """Copy standard input, whose first line holds the secrets, to standard output a line at a time."""
    # A scheduler signals every process of a job, and the run has more to say after that.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    source: Any = sys.stdin.buffer
    remember(json.loads(source.readline()))
    held = b""
    while True:
        block = source.read1()
        end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
        if end or not block:
            lines, held = held + block[:end], b""
            with suppress(OSError):
                sys.stdout.buffer.write(os.fsencode(redact(os.fsdecode(lines))))
                sys.stdout.buffer.flush()
        if not block:
            return
        held += block[end:]
