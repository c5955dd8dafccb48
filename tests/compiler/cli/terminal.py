"""Programs on a real terminal."""

import os
import select
import subprocess
import sys

VERLC = [sys.executable, "-m", "verlc"]
_END = b"<end of output>"


def screen_of(command, typed=b"", **variables):
    """All that the command writes to a terminal which is its three streams."""
    ours, theirs = os.openpty()
    environment, screen = {**os.environ, "TERM": "xterm", **variables}, b""
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    # Closing the program's end can discard output that is still on its way, so it stays open until all is read.
    with subprocess.Popen(command, **streams, env=environment, start_new_session=True) as program:
        os.write(ours, typed)
        while program.poll() is None:
            screen += os.read(ours, 4096) if select.select([ours], [], [], 0.02)[0] else b""
    # A write to a full terminal would block.
    while select.select([ours], [], [], 0)[0]:
        screen += os.read(ours, 4096)
    os.write(theirs, _END)
    while not screen.endswith(_END):
        screen += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    return screen.removesuffix(_END).decode()
