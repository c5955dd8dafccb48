"""Feeds mutated text to readers under caps on time and memory, in the working directory.

`python -m tests.compiler.fuzzing.child FIRST_SEED TYPOS STRAINS [READER...]` prints each fault and keeps its input.
"""

import resource
import signal
import sys
import time
import traceback
from pathlib import Path

from tests.compiler.fuzzing.mutations import Mutator
from tests.compiler.fuzzing.readers import READERS, saved
from verlc.core.caching import start_run
from verlc.core.errors import VerlcError

CPU_SECONDS = 20
"""For each input. Most take milliseconds, so only work that has run away comes near it."""
ALL_CPU_SECONDS = 1200
MEMORY_BYTES = 1 << 30


class OutOfTime(BaseException):
    """No `except Exception` in a reader can swallow this."""


def _stop(*_):
    raise OutOfTime


def _cap(kind, most):
    resource.setrlimit(kind, (most, resource.getrlimit(kind)[1]))


def report(name, read, text):
    """If reading the text goes wrong, print how, and save it under this name."""
    signal.signal(signal.SIGXCPU, _stop)
    _cap(resource.RLIMIT_CPU, int(time.process_time()) + CPU_SECONDS)
    _cap(resource.RLIMIT_AS, MEMORY_BYTES)
    start_run()
    try:
        read(text)
    except VerlcError:
        pass
    except (Exception, OutOfTime) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "/verlc/" in frame.filename]
        places = " ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[-3:])
        print(f"{saved(name, text)}: {type(error).__name__} at {places}: {str(error)[:100]!a}", flush=True)


def fuzz(first, typos, strains, names):
    for name in names:
        read, seeds, marks = READERS[name]
        for seed in range(first, first + typos + strains):
            mutator = Mutator(seed, marks)
            text = mutator.mistyped(seeds) if seed < first + typos else mutator.strained(seeds)
            report(f"{name}-{seed}.txt", read, text)


if __name__ == "__main__":
    # Native code can run on without seeing the signal, so the kernel gets the last word.
    resource.setrlimit(resource.RLIMIT_CPU, (ALL_CPU_SECONDS, ALL_CPU_SECONDS))
    fuzz(*map(int, sys.argv[1:4]), sys.argv[4:] or READERS)
