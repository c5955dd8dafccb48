"""What a sync sends and in which order, without vLLM."""

import os
import threading
import time
from types import SimpleNamespace

import peft
import pytest
import torch
from safetensors.torch import load_file
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

from tests.runtime.tiny import tiny_config, tiny_model
from verlc.core.errors import VerlcError
from verlc.recipe.model import Placement
from verlc_runtime.cluster.actors import gpu_index
from verlc_runtime.failures import WorkerLostError
from verlc_runtime.learner import sender
from verlc_runtime.learner.ranks import Ranks
from verlc_runtime.workers import group
from verlc_runtime.workers.group import WorkerGroup
from verlc_runtime.workers.vllm_engine import VllmEngine

EXPERTS = {"hidden_size": 64, "head_dim": 32, "num_key_value_heads": 2, "moe_intermediate_size": 64}
EXPERTS |= {"num_experts": 8, "num_experts_per_tok": 2}


def sender_of(model):
    actor = SimpleNamespace(
        model=model, stock=model, precision=torch.bfloat16, has_adapter=isinstance(model, peft.PeftModel)
    )
    return sender.WeightSender(actor, Ranks(torch.device("cpu")), has_images=False)


def all_buckets(source):
    return {name: tensor for index in range(source.begin()) for name, tensor in source.bucket(index).items()}


def test_experts_cross_shared_memory_once(monkeypatch, tmp_path):
    monkeypatch.setattr(sender, "BUCKET_ELEMENTS", 5000)
    model = tiny_model("qwen3_moe", **EXPERTS)
    model.model.embed_tokens.requires_grad_(False)
    source, received, files, moved = sender_of(model), {}, [], 0
    source.use_ipc()
    for index in range(source.begin()):
        files.append(source.export(index)["file"])
        moved += os.stat(files[-1]).st_size  # noqa: PTH116
        received |= torch.load(files[-1])
    source.finish()
    assert moved <= 1.05 * 2 * model.num_parameters()
    assert len(files) > 4
    assert not any(map(os.path.exists, files))
    model.bfloat16().save_pretrained(tmp_path)
    assert_close(received, load_file(tmp_path / "model.safetensors"), rtol=0, atol=0)


def test_a_routers_bias_goes_in_its_own_type():
    sizes = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8, "intermediate_size": 8}
    sent = all_buckets(sender_of(tiny_model("glm4_moe", **sizes, num_key_value_heads=1, head_dim=8)))
    others = {name: tensor.dtype for name, tensor in sent.items() if tensor.dtype != torch.bfloat16}
    assert others == {"model.layers.1.mlp.gate.e_score_correction_bias": torch.float32}


def test_bytes_can_be_counted_on_fake_tensors():
    with FakeTensorMode():
        model = AutoModelForCausalLM.from_config(tiny_config("qwen3_moe", **EXPERTS, tie_word_embeddings=True))
        assert sum(tensor.nbytes for tensor in all_buckets(sender_of(model)).values()) == 2 * model.num_parameters()


def test_an_adapter_goes_without_its_base():
    model = peft.get_peft_model(tiny_model(), peft.LoraConfig(target_modules="all-linear"))
    assert_close(
        all_buckets(sender_of(model)), {name: t.bfloat16() for name, t in peft.get_peft_model_state_dict(model).items()}
    )


class Recorder(WorkerGroup):
    """One rank, or one replica."""

    def __init__(self, adapter):
        self.calls, self._answers = [], {"adapter": adapter, "begin": 1}

    def __len__(self):
        return 1

    def view(self, part):
        return self

    def dispatch(self, calls):
        method, arguments, _ = calls[0].args
        name = method.__name__
        self.calls.append(f"{name} {arguments[0]}" if name in ("sleep", "wake") else name)
        return [self._answers.get(name)]

    def run_on(self, index, call):
        return self.dispatch([call])[0]


@pytest.mark.parametrize(
    ("adapter", "level", "loading"),
    [
        (None, 2, ["start_update", "export", "load", "finish_update"]),
        ({"r": 1}, 1, ["export", "load_adapter"]),
    ],
)
def test_the_cache_wakes_last_and_dropped_weights_are_sent_again(adapter, level, loading):
    recorder = Recorder(adapter)
    engine = VllmEngine(Placement(), recorder, recorder)
    sync = ["begin", *loading, "finish", "set_version"]
    for expected in (sync, [] if adapter else sync):
        recorder.calls.clear()
        engine.wake(0)
        engine.sleep()
        assert recorder.calls == ["offload", "wake weights", *expected, "wake kv_cache", f"sleep {level}"]


def test_calls_that_wait_for_each_other_end_with_a_death_and_not_the_errors_that_it_causes(monkeypatch):
    def fail(error, seconds):
        time.sleep(seconds)
        raise error

    monkeypatch.setattr(group, "DEATH_NOTICE_SECONDS", 1)
    hanging = threading.Event()
    with pytest.raises(WorkerLostError):
        group.run_concurrently(
            hanging.wait, lambda: fail(VerlcError("reset"), 0), lambda: fail(WorkerLostError("died"), 0.1)
        )
    hanging.set()


@pytest.mark.parametrize(("listed", "visible", "index"), [("5", 1, 0), ("", 8, 5), ("4,5,6", 3, 1)])
def test_a_rank_finds_its_gpu_whether_or_not_ray_hides_the_others(monkeypatch, listed, visible, index):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert gpu_index("5", visible) == index
