"""Whatever a reader is given, it ends with a result or a VerlcError, within its caps on time and memory."""

import os
import subprocess
import sys

import pytest

from tests import ROOT
from tests.compiler.fuzzing.readers import READERS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")


def in_a_child(folder, *words):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    command = [sys.executable, *map(str, words)]
    done = subprocess.run(command, cwd=folder, env=environment, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_few_inputs_for_every_reader(tmp_path):
    assert not (faults := in_a_child(tmp_path, "-m", "tests.compiler.fuzzing.child", 0, 10, 2)), (
        f"in {tmp_path}:\n{faults}"
    )


@pytest.mark.slow
@pytest.mark.parametrize("reader", READERS)
def test_many_inputs(tmp_path, reader):
    faults = in_a_child(tmp_path, "-m", "tests.compiler.fuzzing.child", 1000, 300, 40, reader)
    assert not faults, f"in {tmp_path}:\n{faults}"


RUNAWAYS = """
from tests.compiler.fuzzing import child
child.CPU_SECONDS = 2
child.READERS["crash"] = child.READERS["yaml"]._replace(read=lambda text: {}[text])
child.READERS["hog"] = child.READERS["yaml"]._replace(read=lambda text: bytearray(2 * child.MEMORY_BYTES))
child.READERS["hang"] = child.READERS["yaml"]._replace(read=lambda text: all(True for _ in iter(int, 1)))
child.fuzz(0, 1, 0, ["crash", "hog", "hang"])
"""


def test_a_crash_runaway_memory_and_a_hang_are_all_reported(tmp_path):
    faults = in_a_child(tmp_path, "-c", RUNAWAYS).splitlines()
    assert [fault.split()[1] for fault in faults] == ["KeyError", "MemoryError", "OutOfTime"]


LAUNCH = "python3 -m verl.trainer.main_ppo"
STRAINS = {
    "brackets in a code": ("suppression", f"# verlc: ignore[{'a[' * 200_000}]\n{LAUNCH}\n"),
    "a long array below a comment": ("suppression", "# verlc: ignore\nx=(" + "a\n" * 19_000 + f")\n{LAUNCH}\n"),
    "many comments in a row": ("suppression", f"{LAUNCH}\n" + "#verlc:ignore\n" * 30_000),
    "brackets in a key": ("dotlist", "[" * 500_000 + "=1"),
    "deep settings": ("settings", "select = " + "[" * 5000),
    "a fix that changes nothing": (
        "script-fix",
        f"{LAUNCH} actor_rollout_ref.rollout.name=vllm trainer.nnodes={'9' * 5000}",
    ),
    "blank lines in a command": ("script-fix", f"{LAUNCH} \\" + "\n" * 1100 + "  data.seed=1\n"),
    "stacked carriage returns": ("script-fix", f"{LAUNCH} data.seed=1" + "\r" * 1100 + "\n"),
    "stacked byte-order marks": ("script-fix", "\ufeff" * 1100 + f"#!/bin/bash\n{LAUNCH}\n"),
}


def test_shapes_that_strain_one_part(tmp_path):
    for name, (reader, text) in STRAINS.items():
        (tmp_path / f"{name}.{reader}").write_bytes(text.encode())
    program = """
from tests.compiler.fuzzing import child
for path in sorted(child.Path().iterdir()):
    child.report(path.name, child.READERS[path.suffix[1:]].read, path.read_bytes().decode())
"""
    assert not (faults := in_a_child(tmp_path, "-c", program)), faults
