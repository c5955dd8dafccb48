"""Programs on a real terminal."""

import os
import subprocess
import sys
from contextlib import suppress

VERLC = [sys.executable, "-m", "verlc"]


def screen_of(command, typed=b"", **variables):
    """All that the command writes to a terminal which is its three streams."""
    ours, theirs = os.openpty()
    environment, screen = {**os.environ, "TERM": "xterm", **variables}, b""
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment, start_new_session=True):
        os.close(theirs)
        os.write(ours, typed)
        # Linux reports the end of a terminal's output as an error.
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while block := terminal.read(4096):
                screen += block
    return screen.decode()
