"""A run chooses its own sizes and engine, says so, and falls back if vLLM cannot take it."""

from types import SimpleNamespace

import pytest
from transformers import AutoConfig

from counting.shapes import MODELS
from verlc.recipe.load import load_recipe
from verlc.recipe.model import Placement
from verlc_runtime import devices
from verlc_runtime.devices import Hardware, resolve_placement
from verlc_runtime.failures import EngineError
from verlc_runtime.trainer.sizing import choose_sizes
from verlc_runtime.workers import backend

GIB = 2**30


def test_a_run_says_what_it_chose_and_a_resume_chooses_again(workspace):
    result = workspace.invoke("placement.generation_batch=5", options=["--run-id", "r"])
    (line,) = [line for line in result.stderr.splitlines() if "chose" in line]
    assert ("micro_batch_tokens=520" in line, "generation_batch" in line) == (True, False)
    assert load_recipe("runs/r/config.resolved.yaml").placement.micro_batch_tokens == 520
    assert load_recipe("runs/r/config.validated.yaml").placement.micro_batch_tokens is None


@pytest.mark.parametrize(
    ("gpu", "is_installed", "given", "engine"),
    [
        ("H100", True, {}, "vllm"),
        ("H100", False, {}, "embedded"),
        ("H100", True, {"engine": "embedded"}, "embedded"),
        ("H100", True, {"device": "cpu"}, "embedded"),
        (None, True, {}, "embedded"),
        (None, True, {"vllm": {"options": {"seed": 1}}}, "vllm"),
    ],
)
def test_vllm_is_the_engine_on_a_gpu_that_has_it(monkeypatch, gpu, is_installed, given, engine):
    monkeypatch.setattr(devices, "find_package", lambda name: SimpleNamespace(usable=is_installed))
    assert resolve_placement(Placement.model_validate(given), Hardware(gpu, True)).engine == engine


def test_a_vllm_that_nobody_asked_for_gives_way_to_the_decoder(workspace, monkeypatch):
    def refuse(*given, **named):
        raise EngineError("vLLM cannot start")

    def as_on_a_gpu(placement, hardware):
        return resolve_placement(placement, hardware).model_copy(update={"engine": "vllm"})

    plain = workspace.train()
    monkeypatch.setattr(backend, "Replica", refuse)
    monkeypatch.setattr(backend, "resolve_placement", as_on_a_gpu)
    assert "built-in decoder, which is slower: vLLM cannot start" in workspace.invoke(options=["--run-id", "r"]).stderr
    assert workspace.run("r").manifest["recipe"]["placement"]["engine"] == "embedded"
    assert workspace.run("r").outcome() == plain.outcome()
    assert "error: vLLM cannot start" in workspace.invoke("placement.engine=vllm").stderr


def test_memory_that_others_hold_is_left_to_them(workspace):
    settings = ["placement={device: cuda, precision: bfloat16, engine: vllm}", "sampling.max_response_tokens=2000"]
    settings += ["sampling.samples_per_prompt=8", "schedule={prompts_per_iteration: 256, prompts_per_update: 256}"]
    inputs = SimpleNamespace(longest=2300, has_images=False, config=AutoConfig.for_model(**MODELS["qwen3-0.6b"]))

    def chosen(total, free, taken=0):
        there = SimpleNamespace(hardware=Hardware("GPU", True, total * GIB, free * GIB), workers_per_node=1)
        placement = choose_sizes(load_recipe("recipe.yaml", settings), inputs, there, taken * GIB)
        return placement.micro_batch_tokens, placement.vllm.memory_share * total

    assert chosen(80, 40) == pytest.approx(chosen(40, 40), rel=0.01) == chosen(80, 60, taken=20)
    assert all(less < more for less, more in zip(chosen(80, 40), chosen(80, 80), strict=True))
