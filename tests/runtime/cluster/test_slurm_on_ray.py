"""The Slurm launcher with real Ray, whose nodes a stand-in `srun` starts on this machine's loopback."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.compiler.cli.jobs import write_script
from tests.compiler.lint.ignored.jobs import write

# Slurm's plug-in for GPUs sets both variables anew in each step.
SRUN = """#!/bin/bash
while [[ $1 == --* ]]; do shift; done
CUDA_VISIBLE_DEVICES=0,1 ROCR_VISIBLE_DEVICES=0,1 exec "$@"
"""
SCONTROL = "#!/bin/bash\nprintf '127.0.0.1\\n127.0.0.1\\n'\n"
TRAINER = """
import json, os, ray

@ray.remote(num_gpus=2)
class Worker:
    def sees(self):
        return ray.get_runtime_context().get_node_id(), os.environ.get("ROCR_VISIBLE_DEVICES")

ray.init()
workers = [Worker.remote() for _ in range(2)]
seen = dict(ray.get([worker.sees.remote() for worker in workers], timeout=90))
with open("seen.json", "w") as file:
    json.dump([*seen.values(), os.environ.get("ROCR_VISIBLE_DEVICES")], file)
"""
# Ray's nodes outlive the script, and would hold a pipe open.
RUN = "import subprocess as s; log = open('log', 'w'); exit(s.call(['bash', 'job.sh'], stdout=log, stderr=log))"


@pytest.mark.slow
def test_the_script_starts_two_nodes_and_the_job_reaches_both(verlc):
    from tests.runtime.cluster.island import Island

    script = write_script("trainer.nnodes=2", "trainer.n_gpus_per_node=2")
    made = verlc("command", script, "--profile", "verl", "--launcher", "slurm", "--python", sys.executable)
    write(".", {"job.sh": made.stdout, "verl/trainer/main_ppo.py": TRAINER, "bin/srun": SRUN, "bin/scontrol": SCONTROL})
    for stub in Path("bin").iterdir():
        stub.chmod(0o755)
    slurm = {"SLURM_JOB_NODELIST": "two", "SLURM_CPUS_ON_NODE": "2", "ROCR_VISIBLE_DEVICES": "0,1"}
    island = Island()
    try:
        if not island.has_loopback_alone:
            pytest.skip("needs a network namespace")
        # Ray joins no second node while this keeps it on loopback, so the namespace alone does that.
        slurm["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
        done = island.python("-c", RUN, PATH=f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}", **slurm)
    finally:
        island.close()
    assert done.returncode == 0, Path("log").read_text()
    assert json.loads(Path("seen.json").read_text()) == [None] * 3
