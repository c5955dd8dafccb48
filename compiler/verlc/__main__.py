"""The `verlc` program."""

import gc
import os
import sys


def run() -> None:
    # Most runs last a tenth of a second and make little garbage, so the collector's usual pace only costs time.
    gc.set_threshold(200_000)
    # Python has None for a stream that the caller closed.
    sys.stdout, sys.stderr = (stream or open(os.devnull, "w") for stream in (sys.stdout, sys.stderr))  # noqa: PTH123, SIM115
    try:
        if sys.argv[1:2] == ["lint"]:
            _try_plain_lint(sys.argv[2:])
        from verlc.cli.main import main

        main(prog_name="verlc")
    except SystemExit as end:
        # Taking the interpreter down takes a tenth of a run, and reading leaves nothing behind that needs it.
        if sys.argv[1:2] == ["lint"] and isinstance(end.code, int):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(end.code)
        if end.code and isinstance(end.code, int):
            _exit_soon(end.code)
        raise


def _exit_soon(status: int) -> None:
    """Python waits for every thread as it exits, and a reward that timed out may have left some that never end."""
    import threading

    if any(not thread.daemon for thread in threading.enumerate()[1:]):
        sys.stdout.flush()
        timer = threading.Timer(5, os._exit, [status])
        timer.daemon = True
        timer.start()


def _try_plain_lint(arguments: list[str]) -> None:
    # Every job is kept for the report, so there is next to nothing to collect.
    gc.disable()
    try:
        from verlc.cli import plain_lint

        if (status := plain_lint.run(arguments)) is not None:
            sys.exit(status)
        gc.enable()
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os._exit(141)  # As the full command does when the reader has gone.
    except OSError:
        gc.enable()  # The report cannot be written, which the full command explains.


if __name__ == "__main__":
    run()
