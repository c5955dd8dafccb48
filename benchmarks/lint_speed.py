"""Whole-process CPU time of `verlc lint`, against bare Hydra composing one example.

    python benchmarks/lint_speed.py CHECKOUT

CHECKOUT is verl at v0.9.0. The fork is a copy of its package with one key added, read once beforehand so that the cache
is warm, and its time is held against the stock script's. The exit status is 1 if a ratio is over its target.
"""

import argparse
import compileall
import json
import os
import platform
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import verlc
from verlc.upstream.profiles.cache import SETTLING_NANOSECONDS

EXAMPLE = "examples/grpo_trainer/run_qwen3_8b_fsdp.sh"
VERLC = str(Path(sys.executable).with_name("verlc"))
ENVIRONMENT = ["--env", "HOME=/home/user"]
JOB_OPTIONS = ["--profile", "verl-0.9.0", *ENVIRONMENT]
HYDRA, STOCK = "bare Hydra, 1 script", "verlc lint, 1 script"
# How verl starts, without verl's imports.
AS_VERL_STARTS = """
import sys
import hydra
from omegaconf import OmegaConf

@hydra.main(config_path=sys.argv.pop(1), config_name="ppo_trainer", version_base=None)
def main(config):
    OmegaConf.to_container(config, resolve=True)

main()
"""
BARE_HYDRA = """
import sys
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

with initialize_config_dir(config_dir=sys.argv[1], version_base=None):
    OmegaConf.to_container(compose("ppo_trainer", overrides=sys.argv[2:]), resolve=True)
"""


class Case(NamedTuple):
    command: list
    folder: Path
    statuses: tuple = (0,)
    """The exit statuses that mean it did its work."""
    target: float | None = None
    against: str = HYDRA


def cpu_seconds(case):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(case.command, cwd=case.folder, capture_output=True, text=True, check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode not in case.statuses or "Traceback" in done.stderr:
        sys.exit(f"{case.command[:2]} failed with status {done.returncode}:\n{done.stderr}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def fork_case(checkout, fork):
    shutil.copytree(checkout / "verl", fork / "verl")
    shutil.copy(checkout / EXAMPLE, fork / "run.sh")
    with (fork / "verl/trainer/config/ppo_trainer.yaml").open("a") as file:
        file.write("\nbonus_weight: 0\n")
    # The cache hashes files that were written a moment ago, where it would otherwise go by their times.
    time.sleep(SETTLING_NANOSECONDS / 1e9)
    command = [VERLC, "lint", *ENVIRONMENT, "run.sh"]
    if b"+fork" not in subprocess.check_output(command, cwd=fork):
        sys.exit("the fork was not detected")
    return Case(command, fork, target=1.5, against=STOCK)


def cases_in(checkout, scratch):
    scripts = sorted(str(path.relative_to(checkout)) for path in checkout.glob("examples/**/*.sh"))
    resolved = subprocess.check_output([VERLC, "resolve", "--json", *JOB_OPTIONS, EXAMPLE], cwd=checkout)
    words = json.loads(resolved)["launches"][0]["argv"]
    arguments = [checkout / "verl/trainer/config", *words]
    (scratch / "start.py").write_text(AS_VERL_STARTS)
    return {
        HYDRA: Case([sys.executable, "-c", BARE_HYDRA, *arguments], scratch),
        "@hydra.main, 1 script": Case([sys.executable, "start.py", *arguments], scratch),
        STOCK: Case([VERLC, "lint", *JOB_OPTIONS, EXAMPLE], checkout, target=0.25),
        f"verlc lint, {len(scripts)} scripts": Case([VERLC, "lint", *JOB_OPTIONS, *scripts], checkout, (0, 1), 2.0),
        "verlc lint, 1 in a fork": fork_case(checkout, scratch / "fork"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    # As pip does for an install, and has done for Hydra.
    compileall.compile_dir(verlc.__path__[0], quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["VERLC_CACHE_DIR"] = f"{scratch}/cache"
        cases = cases_in(options.checkout.resolve(), Path(scratch))
        # The cases take turns, so that a change in the machine's load falls on all alike. The first round warms up.
        rounds = [[cpu_seconds(case) for case in cases.values()] for _ in range(options.rounds + 1)]
    medians = dict(zip(cases, map(statistics.median, zip(*rounds[1:], strict=True)), strict=True))

    print(f"Python {platform.python_version()} on {platform.machine()}, median of {options.rounds} rounds")
    missed = False
    for name, case in cases.items():
        ratio = medians[name] / medians[case.against]
        missed |= case.target is not None and ratio > case.target
        target = f"  (target {case.target:.2f}x of {case.against})" if case.target else ""
        print(f"{name:26} {medians[name]:6.3f} s  {ratio:5.2f}x{target}")
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
