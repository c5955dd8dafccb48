"""What the workers of a cluster that is already up get from the driver."""

import json
import shutil
from pathlib import Path

import pytest
from torch.testing import assert_close

from tests.runtime.cluster.island import VLLM
from tests.runtime.tiny import save_tiny

TOKEN = "hf_" + "madeUp" * 6
JOINING = """
import json, os, subprocess, sys
import ray.cluster_utils
cluster = ray.cluster_utils.Cluster()
try:
    cluster.add_node(num_cpus=2, include_dashboard=False)
    train = [sys.executable, "-m", "verlc", "train", "recipe.yaml", "--address", cluster.address, *sys.argv[2:]]
    sys.exit(subprocess.run(train, env=os.environ | json.loads(sys.argv[1])).returncode)
finally:
    cluster.shutdown()
"""
# The hub moves on once the driver has chosen its commit, and a rank then says what it has.
LOOKING = """
import json, pathlib
from verlc_runtime.cluster.actor_group import ActorGroup
run_all = ActorGroup.run_all
def looking(actors, method, *arguments):
    if method.__name__ == "start":
        pathlib.Path("hub/models--some--model/refs/main").write_text("b" * 40)
        names = ("NCCL_DEBUG", "HF_TOKEN")
        look = actors.handles[0].__ray_call__.remote(lambda _: [__import__("os").environ.get(n) for n in names])
        pathlib.Path("seen").write_text(json.dumps(__import__("ray").get(look)))
    return run_all(actors, method, *arguments)
ActorGroup.run_all = looking
"""


@pytest.mark.slow
def test_workers_get_the_drivers_variables_login_and_commit(workspace, island):
    repository = Path("hub/models--some--model").absolute()
    shutil.copytree(workspace.model, repository / "snapshots" / ("a" * 40))
    save_tiny(repository / "snapshots" / ("b" * 40), seed=1)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    Path("looking.py").write_text(LOOKING + Path("reward.py").read_text())
    variables = json.dumps({"HF_HUB_CACHE": str(repository.parent), "NCCL_DEBUG": "WARN", "HF_TOKEN": TOKEN})
    job = ("--run-id=r", "--set=model.path=some/model", "--set=reward.function=looking.py:compute_score")
    done = island.python("-c", JOINING, variables, *job, RAY_AUTH_MODE="disabled")
    assert done.returncode == 0, done.stderr
    assert json.loads(Path("seen").read_text()) == ["WARN", TOKEN]
    assert_close(workspace.run("r").weights, workspace.train().weights, rtol=0, atol=1e-5)
    written = (file for folder in (island.home, Path("runs")) for file in folder.rglob("*") if file.is_file())
    assert not [file for file in written if TOKEN.encode() in file.read_bytes()]


@pytest.mark.slow
def test_vllm_gets_the_learners_rope_and_yarns_longer_context(workspace, island):
    rope = {"rope_type": "default", "rope_theta": 50.0}
    wide = {"hidden_size": 64, "head_dim": 32, "initializer_range": 0.1}
    save_tiny(Path("short"), "qwen3", **wide, max_position_embeddings=8, rope_parameters=rope)
    yarn = "model.config_overrides={rope_parameters: {rope_type: yarn, factor: 4.0}}"
    run = island.train("model.path=./short", yarn, *VLLM)
    assert max(run.metric("rollout_corr/logprob_gap")) < 1e-4
