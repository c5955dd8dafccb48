"""A program that watches the training process, for when a reward in compiled code keeps Python from running there.

Its input is bytes: a heartbeat, the end of a watch, or the number of a signal, which it sends back.
"""

import math
import os
import select
import signal
import sys
import time
from contextlib import suppress

# A heartbeat, a heartbeat while the reward has no time limit, and the end of a watch.
ALIVE, NO_TIMEOUT, IDLE = 0, 254, 255


def watch(parent: int, timeout: float, grace: float, stops: list[int]) -> None:
    for number in stops:
        signal.signal(number, signal.SIG_IGN)
    last_beat, signals, limit = None, 0, timeout
    while os.getppid() == parent:
        if select.select([0], [], [], None if last_beat is None else grace / 4)[0]:
            if not (codes := os.read(0, 4096)):
                return
            for code in codes:
                if code in stops:
                    signals += 1
                    os.write(1, bytes([code]))
                elif code in (ALIVE, NO_TIMEOUT, IDLE):
                    last_beat, limit = (
                        None if code == IDLE else time.monotonic(),
                        timeout if code == ALIVE else math.inf,
                    )
        if last_beat is None:
            continue
        if _is_suspended(parent):
            last_beat = time.monotonic()
        elif time.monotonic() - last_beat > grace + (0 if signals > 1 else limit):
            try:
                os.write(2, b"error: the reward is stuck in compiled code, so the run is killed without a save\n")
            finally:
                os.kill(parent, signal.SIGKILL)
            return


def _is_suspended(process: int) -> bool:
    with suppress(OSError), open(f"/proc/{process}/stat", "rb") as status:  # noqa: PTH123
        return status.read().rpartition(b")")[2].split()[0] in b"Tt"
    return False


if __name__ == "__main__":
    watch(int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3]), list(map(int, sys.argv[4:])))
