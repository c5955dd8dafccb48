"""Whole-process CPU time of `verlc lint`, against bare Hydra composing one example.

    python benchmarks/lint_speed.py CHECKOUT

CHECKOUT is verl at v0.9.0. The exit status is 1 if a ratio is over its target.
"""

import argparse
import compileall
import json
import platform
import resource
import statistics
import subprocess
import sys
from pathlib import Path

import verlc

EXAMPLE = "examples/grpo_trainer/run_qwen3_8b_fsdp.sh"
VERLC = str(Path(sys.executable).with_name("verlc"))
JOB_OPTIONS = ["--profile", "verl-0.9.0", "--env", "HOME=/home/user"]
BARE_HYDRA = """
import sys
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

with initialize_config_dir(config_dir=sys.argv[1], version_base=None):
    OmegaConf.to_container(compose("ppo_trainer", overrides=sys.argv[2:]), resolve=True)
"""


def cpu_seconds(command, checkout, statuses):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode not in statuses or "Traceback" in done.stderr:
        sys.exit(f"{command[:2]} failed with status {done.returncode}:\n{done.stderr}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    checkout = options.checkout.resolve()
    # As pip does for an install, and has done for Hydra.
    compileall.compile_dir(verlc.__path__[0], quiet=1)
    scripts = sorted(str(path.relative_to(checkout)) for path in checkout.glob("examples/**/*.sh"))
    resolved = subprocess.check_output([VERLC, "resolve", "--json", *JOB_OPTIONS, EXAMPLE], cwd=checkout)
    words = json.loads(resolved)["launches"][0]["argv"]

    # Name: the command, the exit statuses that mean it did its work, and the target ratio.
    cases = {
        "bare Hydra, 1 script": (
            [sys.executable, "-c", BARE_HYDRA, checkout / "verl/trainer/config", *words],
            {0},
            None,
        ),
        "verlc lint, 1 script": ([VERLC, "lint", *JOB_OPTIONS, EXAMPLE], {0}, 0.2),
        f"verlc lint, {len(scripts)} scripts": ([VERLC, "lint", *JOB_OPTIONS, *scripts], {0, 1}, 2.0),
    }
    # The cases take turns, so that a change in the machine's load falls on all alike. The first round warms up.
    rounds = [
        [cpu_seconds(command, checkout, statuses) for command, statuses, _ in cases.values()]
        for _ in range(options.rounds + 1)
    ]
    medians = [statistics.median(samples) for samples in zip(*rounds[1:], strict=True)]

    print(f"Python {platform.python_version()} on {platform.machine()}, median of {options.rounds} rounds")
    missed = False
    for (name, (_, _, target)), seconds in zip(cases.items(), medians, strict=True):
        ratio = seconds / medians[0]
        missed |= target is not None and ratio > target
        print(f"{name:26} {seconds:6.3f} s  {ratio:5.2f}x" + (f"  (target {target:.2f}x)" if target else ""))
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
