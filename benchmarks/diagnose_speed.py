"""Whole-process CPU time and peak memory of `verlc diagnose` on large made-up logs.

    python benchmarks/diagnose_speed.py [--megabytes 1000]

Each log is piped in and ends with one failure. The exit status is 1 if that is missed, or memory is over 150 MB.
"""

import argparse
import json
import os
import platform
import subprocess
import sys

PREFIX = "\x1b[36m(WorkerDict pid=4100)\x1b[0m "
METRICS = " - ".join(f"actor/metric_{number}/mean:0.{number}31415926" for number in range(90))
CHATTER = (
    f"{PREFIX}node1:4100:4188 [3] NCCL INFO Channel 02/0 : 3[3] -> 0[0] via P2P/CUMEM\n" * 40
    + "\rTraining Progress:  12%|#2        | 120/1000 [1:00:00<7:20:00, 30.0s/it]" * 10
    + f"\n{PREFIX}[response] {'So the sum of the first terms is 42, and we check it again. ' * 60}\n"
    + f"{PREFIX}WARNING:reward: the sample's program ended with a ZeroDivisionError\n"
)
FAILURE = f"""
{PREFIX}Traceback (most recent call last):
{PREFIX}  File "/env/verl/workers/engine_workers.py", line 650, in update_actor
{PREFIX}    output = self.actor.train_mini_batch(data=data)
{PREFIX}torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 9.27 GiB.
"""
BLOCKS = {
    "training output": "".join(f"{CHATTER}{PREFIX}step:{step} - {METRICS}\n" for step in range(100)),
    "one line": "0.1234, " * 125_000,
    "nothing but tracebacks": FAILURE * 2500,
}
MEMORY_LIMIT_MB = 150


def measure(block, megabytes):
    command = [sys.executable, "-m", "verlc", "diagnose", "-", "--json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.writelines([block] * -(-megabytes * 10**6 // len(block)))
        process.stdin.write(FAILURE.encode())
        process.stdin.close()
        report = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return usage.ru_utime + usage.ru_stime, peak, [finding["id"] for finding in report["findings"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=1000)
    megabytes = parser.parse_args().megabytes
    print(f"{megabytes} MB each; Python {platform.python_version()}, {platform.machine()}")
    failed = False
    for name, block in BLOCKS.items():
        seconds, peak, found = measure(block.encode(), megabytes)
        print(
            f"{name:24} {seconds:6.1f} s CPU {megabytes / seconds:6.0f} MB/s {peak:5.0f} MB peak  {found}", flush=True
        )
        failed |= found != ["gpu-memory-actor-update"] or peak > MEMORY_LIMIT_MB
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
