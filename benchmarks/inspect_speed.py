"""Whether `verlc inspect` takes at most ten times as long on ten times the records, in flat memory."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.runtime.logbook import write_run

GROUPS, TOKENS = 64, 128
MEMORY_SLACK = 1.1
# A child starts with its parent's peak memory, so a small process in between takes the measure.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
"""


def run_once(folder: Path) -> tuple[float, float]:
    """CPU seconds, which other programs disturb less than they do the clock, and peak MiB."""
    command = [sys.executable, "-c", MEASURE, sys.executable, "-m", "verlc", "inspect", str(folder)]
    seconds, memory = subprocess.check_output(command).split()
    return float(seconds), float(memory)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=30, help="of the smaller run")
    parser.add_argument("--repeats", type=int, default=2, help="the fastest counts")
    options, results = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for iterations in (options.iterations, 10 * options.iterations):
            folder = write_run(Path(scratch, str(iterations)), iterations, groups=GROUPS, tokens=TOKENS)
            size = sum(map(os.path.getsize, folder.glob("*.jsonl"))) / 2**20
            seconds, memory = min(run_once(folder) for _ in range(options.repeats))
            print(f"{iterations * GROUPS * 2:8,} trajectories, {size:.0f} MiB: {seconds:6.2f} s  {memory:.1f} MiB")
            results.append((seconds, memory))
    time, memory = (large / small for small, large in zip(*results, strict=True))
    print(f"ten times the records: {time:.1f} times the time, {memory:.2f} times the memory")
    return 0 if time <= 10 and memory <= MEMORY_SLACK else 1


if __name__ == "__main__":
    sys.exit(main())
