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

# The second is a heartbeat while no timeout runs.
ALIVE, PATIENT, RESTING = 0, 254, 255


def watch(parent: int, timeout: float, grace: float, stops: list[int]) -> None:
    for number in stops:
        signal.signal(number, signal.SIG_IGN)
    heard, signals, limit = None, 0, timeout
    while os.getppid() == parent:
        if select.select([0], [], [], None if heard is None else grace / 4)[0]:
            if not (codes := os.read(0, 4096)):
                return
            for code in codes:
                if code in stops:
                    signals += 1
                    os.write(1, bytes([code]))
                elif code in (ALIVE, PATIENT, RESTING):
                    heard, limit = None if code == RESTING else time.monotonic(), timeout if code == ALIVE else math.inf
        if heard is None:
            continue
        if _is_suspended(parent):
            heard = time.monotonic()
        elif time.monotonic() - heard > grace + (0 if signals > 1 else limit):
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
