"""A run with its own code as a bundle, with verl's own code on the receiving end."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runtime.own_code.test_dataset import CLASSES, SUMS
from tests.runtime.own_code.test_training import IDEA
from tests.runtime.workspace import Workspace
from verlc.lint.job import load_job
from verlc_runtime.data.files import read_rows

IN_A_WORKER = """
import numpy, torch
from omegaconf import OmegaConf
from verl.trainer.ppo.core_algos import get_adv_estimator_fn, get_policy_loss_fn
from verl.workers.config import ActorConfig

config = ActorConfig(strategy="fsdp", rollout_n=2, use_dynamic_bsz=True)
config.global_batch_info.update(dp_size=2, batch_num_tokens=8)
ones, mask = torch.ones(2, 2), torch.tensor([[1, 1], [1, 0]])
loss, metrics = get_policy_loss_fn("verlc_own_code")(
    old_log_prob=ones, log_prob=ones, advantages=ones, response_mask=mask, loss_agg_mode="token-mean", config=config
)
advantages, _ = get_adv_estimator_fn("verlc_own_code")(
    token_level_rewards=mask.float(), response_mask=mask, index=numpy.array(["a", "a"]), config=OmegaConf.create()
)
print([float(loss), metrics["scale"], advantages.tolist()])
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory, model_folder):
    workspace = Workspace(tmp_path_factory.mktemp("own"), model_folder)
    (workspace.folder / "lab").mkdir()
    files = {"lab/__init__.py": "", "lab/base.py": IDEA, "lab/idea.py": "from .base import centred, plain\n"}
    for name, text in {**files, "classes.py": CLASSES}.items():
        (workspace.folder / name).write_text(text)
    loss = "loss={policy: 'lab/idea.py:plain', config: {scale: 3}}"
    trained = workspace.train(*SUMS, loss, "advantage={estimator: 'lab/idea.py:centred', config: {factor: 4}}")
    for name in ("lab", "lab.base"):
        del sys.modules[name]
    return trained


@pytest.fixture
def bundle(run, verlc):
    result = verlc("export-verl", "--run", run.folder, "--out", "out", "--json")
    assert result.exit_code == 0, result.output
    return Path(shutil.move("out", "moved away"))


def test_a_bundle_has_the_code_and_the_rows_of_the_class(bundle, verlc):
    assert sorted(file.name for file in (bundle / "code/lab").iterdir()) == ["__init__.py", "base.py", "idea.py"]
    prompts = [row.columns["prompt"][0]["content"] for row in read_rows(bundle / "data/train.parquet")]
    assert prompts == [f"say g {letter}" for letter in "abcdef"]
    assert json.loads(verlc("bridge", "doctor", bundle, "--json").stdout)["launchable"]


@pytest.mark.slow
def test_verl_calls_the_bundles_functions_with_their_keys(bundle, verl_source):
    config = load_job(str(bundle / "run.sh")).only_config()
    variables = dict(config.get("ray_kwargs.ray_init.runtime_env.env_vars"))
    variables["PYTHONPATH"] = variables["PYTHONPATH"].replace("$PYTHONPATH", str(verl_source))
    words = [sys.executable, "-c", IN_A_WORKER]
    result = subprocess.run(words, env=os.environ | variables, capture_output=True, text=True)
    assert result.stdout.endswith("[-2.25, 3.0, [[2.0, 2.0], [-2.0, -0.0]]]\n"), result.stderr
