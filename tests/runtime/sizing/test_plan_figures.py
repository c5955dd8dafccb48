"""The plan's parameters and micro-batches, against Transformers, PEFT and the runtime."""

import json

import peft
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from counting.shapes import MODELS
from tests.runtime.sizing.grid import case
from verlc.assets.model_config import ModelConfig
from verlc.assets.model_shape import shape_of
from verlc.recipe.batches import packed_micro_batches
from verlc.recipe.model import Lora
from verlc.tools.plan.models import ModelSize
from verlc_runtime.models.packing import Context, pack


def built(config, kind=AutoModelForCausalLM):
    with torch.device("meta"):
        return kind.from_config(config)


@pytest.mark.parametrize(
    "name", ["qwen3-0.6b", "qwen2.5-7b", "qwen3-30b-a3b", "gpt2", "mixtral", "qwen2_moe", "gemma2", "deepseek_v3"]
)
def test_parameters_are_those_of_the_real_model(name):
    config = AutoConfig.for_model(**MODELS.get(name, {"model_type": name}))
    shape = shape_of(ModelConfig(json.loads(config.to_json_string())))
    assert shape.parameters() == pytest.approx(built(config).num_parameters(), rel=0.01)


def test_a_vision_model_has_its_tower():
    text = {key: value for key, value in MODELS["qwen2.5-7b"].items() if key != "model_type"}
    vision = {"hidden_size": 1280, "intermediate_size": 3420, "depth": 32, "out_hidden_size": 3584}
    config = AutoConfig.for_model("qwen2_5_vl", text_config=text, vision_config=vision)
    real = built(config, AutoModelForImageTextToText).num_parameters()
    assert shape_of(ModelConfig(json.loads(config.to_json_string()))).parameters() == pytest.approx(real, rel=0.01)


@pytest.mark.parametrize(
    ("name", "choice"),
    [
        ("tiny", {"target_modules": "all-linear"}),
        ("tiny", {"target_modules": ["q_proj", "mlp.down_proj"]}),
        ("tiny", {"target_modules": r".*\.(k|v)_proj"}),
        ("tiny", {"target_modules": "all-linear", "exclude_modules": ".*mlp.*"}),
        ("olmoe-7b", {"target_modules": ["q_proj", "gate_proj", "up_proj", "down_proj"]}),
    ],
)
def test_adapters_are_those_of_peft(name, choice):
    with torch.device("meta"):
        model = peft.get_peft_model(built(AutoConfig.for_model(**MODELS[name])), peft.LoraConfig(r=8, **choice))
    predicted = ModelSize("actor", shape_of(ModelConfig(MODELS[name])), Lora(rank=8, alpha=8.0, **choice), True).trained
    assert predicted == model.get_nb_trainable_parameters()[0]


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 6), st.integers(1, 200), st.integers(1, 5))
def test_micro_batches_are_the_runtimes(tmp_path_factory, prompt, response, samples, budget, prompts):
    recipe = case("tiny", 0, (prompt, response, samples), micro_batch_tokens=budget).recipe(
        tmp_path_factory.getbasetemp() / "m"
    )
    contexts = [Context((1,) * prompt) for _ in range(prompts)]
    bins = pack([(context, (1,) * response) for context in contexts for _ in range(samples)], budget)
    predicted = packed_micro_batches(recipe, prompts * samples)
    assert predicted.number == len(bins)
    assert predicted.tokens >= max(sum(group.width for group in groups) for groups in bins)
