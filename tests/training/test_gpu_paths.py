"""The logic of the GPU's fast paths, on the CPU: masks, recorded steps, trials, fallbacks and the qualification."""

import json
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from training.test_engine import REQUESTS, STOP_TOKENS, completions
from training.test_packing import micro_batches, some_sequences
from training.tiny import GROUPED, SIZES, tiny_config, tiny_model
from verlc.recipe.model import Placement
from verlc_runtime.gpu import graphs, paths, qualify
from verlc_runtime.gpu.flex import FlexAttention
from verlc_runtime.learner import worker
from verlc_runtime.models.policy import Policy
from verlc_runtime.rollout.embedded import sample
from verlc_runtime.rollout.engine import Decoding

CPU = torch.device("cpu")


def rerun(work):
    """Like a graph, it reads the tensors that it was recorded with, and runs once as it is recorded."""
    work()
    return work


def forget_the_prompt(trunk):
    trunk.packed_attention = lambda *layout: lambda layer, queries, keys, values, scale: values.expand_as(queries)


@pytest.fixture
def stand_ins(monkeypatch):
    """A path that is right, one that is wrong, and one that cannot run here. Gives the trunks that took the first."""
    taken = []
    monkeypatch.setitem(paths.PATHS, "flex attention", forget_the_prompt)
    monkeypatch.setitem(paths.PATHS, "compiled blocks", taken.append)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: 1 / 0)
    return taken


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_the_flex_mask_is_the_blocks():
    policy = Policy(tiny_model(), torch.float32, 1.0)
    policy.share_prompts()
    (batch,) = micro_batches(some_sequences() * 7, 4096)
    with torch.no_grad():
        expected = policy.evaluate(batch)
        policy.packed_attention = FlexAttention
        assert_close(policy.evaluate(batch), expected)


def test_recorded_steps_have_few_shapes_and_change_no_sample(monkeypatch):
    monkeypatch.setattr(graphs, "NARROWEST", 4)
    policy, recordings = Policy(tiny_model(), torch.float32, 1.0), []
    policy.share_prompts()
    policy.step_recorder = lambda: lambda work: recordings.append(work) or rerun(work)
    groups = sample(policy, REQUESTS, Decoding(9, stop_tokens=STOP_TOKENS), Placement(generation_batch=7), 0)
    expected = completions(tiny_model(), 7)
    assert [one.tokens for group in groups for one in group] == [one.tokens for one in expected]
    assert {len(work()) for work in recordings} <= {1, 2, 4, 7}
    assert 1 < len(recordings) < 12


@pytest.mark.slow
def test_compiled_blocks_give_the_plain_result(monkeypatch):
    monkeypatch.setattr(torch._dynamo.config, "suppress_errors", False)
    graphs_before = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    plain = paths.random_policy(tiny_config("qwen3"), CPU)
    assert paths.judge("compiled", plain, torch.float32, ["compiled blocks"], paths.Workload()).problem is None
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > graphs_before


def test_a_path_that_fails_its_trial_is_left_out_and_said(workspace, monkeypatch, stand_ins):
    plain = workspace.train()
    monkeypatch.setattr(worker, "KERNEL_DEVICES", ("cpu",))
    assert "not using" not in workspace.invoke("placement.gpu_kernels=false").stderr
    assert not stand_ins
    stderr = workspace.invoke(options=["--run-id", "r"]).stderr
    assert "not using flex attention: its log-probabilities are off by" in stderr
    assert "not using CUDA graphs: ZeroDivisionError" in stderr
    assert [len(trunk.layers) for trunk in stand_ins] == [1, 1, 2]
    assert_close(workspace.run("r").weights, plain.weights, rtol=0, atol=0)


def test_the_qualification_records_each_check(verlc, monkeypatch, stand_ins):
    monkeypatch.setattr(qualify, "DEVICE", "cpu")
    monkeypatch.setattr(qualify, "QWEN3_0_6B", {**SIZES, **GROUPED, "vocab_size": 50})
    monkeypatch.setattr(qualify, "WORKLOAD", paths.Workload(2, 2, 9, 4))
    result = verlc("doctor", "--qualify", "--json")
    record = json.loads(Path("qualification.json").read_text())
    assert (result.exit_code, json.loads(result.stdout), record["passed"]) == (1, record, False)
    checks = {check["path"]: check for check in record["checks"]}
    assert [name for name in checks if checks[name]["problem"]] == ["flex attention", "CUDA graphs", "all together"]
    assert checks["float32"]["logprob_gap"] < 1e-5 < checks["bfloat16"]["logprob_gap"]
    assert checks["bfloat16"]["learning_seconds"] > 0
    assert "already exists" in verlc("doctor", "--qualify").stderr

    monkeypatch.setattr(qualify, "LAST_START_SECONDS", 0)
    assert "float32          no time was left" in verlc("doctor", "--qualify", "--overwrite").stdout


def test_qualifying_needs_a_gpu(verlc, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "there is no GPU to qualify" in verlc("doctor", "--qualify", "--out", "q.json").stderr
    assert not Path("q.json").exists()


@pytest.mark.slow
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_qualifies(verlc):
    result = verlc("doctor", "--qualify")
    assert result.exit_code == 0, result.stdout
