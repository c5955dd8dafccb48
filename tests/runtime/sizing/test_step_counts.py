"""The counting benchmark, on a tiny model."""

import pytest
import torch

import step_counts
from counting.device import FakeGpu
from counting.jobs import Job, useful_operations
from verlc.tools.plan.gpus import Gpu, gpu_named
from verlc_runtime.models import packing

pytestmark = pytest.mark.filterwarnings("ignore:Accessing the data pointer of FakeTensor")


def test_a_step_on_the_gpus_paths(tmp_path):
    placement = {"engine": "vllm", "micro_batch_tokens": 512, "vllm": {"offload_learner": True}}
    job, card = Job("tiny", 0, (48, 40, 4), 4, placement), gpu_named(step_counts.H100)
    result = step_counts.count(job, card)
    update, parameters = result.phases["2 update"], job.shapes.actor.parameters()
    # Flash attention's backward pass makes one product again. Nothing else is computed twice.
    assert 1 < update.operations / useful_operations(job.recipe(tmp_path), job.shapes.actor) < 1.02
    # The metrics, the log-probabilities and the gradient's norm, each once for both micro-batches.
    assert update.waits == 3
    # Uncompiled, these two layers would take it past 800.
    assert update.launches < 600
    assert result.synced == 1
    assert result.predicted == pytest.approx(1, abs=0.15)
    assert [result.phases[f"{number} making room"].host_bytes for number in (1, 2)] == [0, 12 * parameters]
    assert list(step_counts.misses(result, card)) == ["the update is below 50% of the ceiling"]
    assert "`2 update` does not fit" in step_counts.misses(result, Gpu("small", update.peak))


def test_what_counts_as_a_wait():
    gpu, host = FakeGpu(), torch.ones(8)
    with gpu.installed():
        there = packing.upload(host, torch.device("cpu"))
        works = [lambda: there * there, lambda: there * host, lambda: float(there.sum()), there.cpu]
        assert [gpu.count(work).waits for work in works] == [0, 1, 1, 1]
        assert gpu.count(works[0]).bytes == 3 * host.nbytes
