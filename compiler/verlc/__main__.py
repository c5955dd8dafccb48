"""The `verlc` program."""

import gc


def run() -> None:
    # Most runs last a tenth of a second and make little garbage, so the collector's usual pace only costs time.
    gc.set_threshold(200_000)
    from verlc.cli.main import main

    try:
        main(prog_name="verlc")
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
