"""The `verlc` program."""

import gc
import os
import sys
import threading


def run() -> None:
    # Reading a job makes many objects and few cycles, so collecting at Python's usual pace only costs time.
    gc.set_threshold(200_000)
    from verlc.cli.main import main  # Importing makes many objects too.

    # Python has None for a stream that the caller closed.
    sys.stdout, sys.stderr = (stream or open(os.devnull, "w") for stream in (sys.stdout, sys.stderr))  # noqa: PTH123, SIM115
    try:
        main(prog_name="verlc")
    except SystemExit as end:
        # Python waits for every thread as it exits, and a reward that timed out may have left some that never end.
        if end.code and isinstance(end.code, int) and any(not thread.daemon for thread in threading.enumerate()[1:]):
            sys.stdout.flush()
            timer = threading.Timer(5, os._exit, [end.code])
            timer.daemon = True
            timer.start()
        raise
    finally:
        gc.freeze()  # Spares the last collection, of objects that end with the process anyway.


if __name__ == "__main__":
    run()
