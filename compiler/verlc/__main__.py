"""The `verlc` program."""

import gc
import os
import sys


def run() -> None:
    # Most runs last a tenth of a second and make little garbage, so the collector's usual pace only costs time.
    gc.set_threshold(200_000)
    from verlc.cli.main import main

    try:
        main(prog_name="verlc")
    except SystemExit as end:
        # Taking the interpreter down takes a tenth of a run, and reading leaves nothing behind that needs it.
        if sys.argv[1:2] == ["lint"] and isinstance(end.code, int):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(end.code)
        raise


if __name__ == "__main__":
    run()
