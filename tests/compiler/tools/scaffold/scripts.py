"""Running generated scripts against programs that only write down how they were called."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

_STUB = """#!{python}
import json, os, sys
name, words = os.path.basename(sys.argv[0]), sys.argv[1:]
if name == "python3" and words[0] == "-c":
    if "import ray" not in words[1]:
        os.execv(sys.executable, [sys.executable, *words])
    sys.exit(print(open("calls").read().count('"srun"')))
if name == "scontrol":
    sys.exit(print(*words[-1].split(","), sep="\\n"))
if name == "sleep":
    sys.exit(__import__("time").sleep(0.01))
file = open(words[words.index("--runtime-env") + 1]).read() if "--runtime-env" in words else None
with open("calls", "a") as calls:
    calls.write(json.dumps(dict(name=name, words=words, file=file, variables=dict(os.environ))) + "\\n")
"""


def calls_of(script, *arguments, **variables):
    """Raises CalledProcessError if the script fails."""
    stubs = Path("stubs").absolute()
    stubs.mkdir(exist_ok=True)
    for name in ("python3", "ray", "scontrol", "sleep", "srun"):
        (stubs / name).write_text(_STUB.format(python=f"{sys.executable} -S"))
        (stubs / name).chmod(0o755)
    Path("calls").write_text("")
    environment = {"PATH": f"{stubs}:/usr/bin:/bin", "HOME": "/home/me", **variables}
    subprocess.run(["bash", script, *arguments], env=environment, check=True, capture_output=True)
    calls = [json.loads(line) for line in Path("calls").read_text().splitlines()]
    # Slurm's steps run in the background, so a node that the job does not wait for may start after it.
    return sorted(calls, key=lambda call: call["name"] != "srun")


def shellcheck(*scripts):
    """What it finds, at every level."""
    if shutil.which("shellcheck") is None:
        pytest.skip("shellcheck is not installed")
    done = subprocess.run(["shellcheck", "--format=gcc", *scripts], capture_output=True, text=True, check=False)
    return done.stdout + done.stderr
