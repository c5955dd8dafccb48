"""The sizes that verlc chooses where a recipe leaves them open."""

import pytest

from counting.shapes import MODELS, write_model
from verlc.assets.model_shape import shapes_from
from verlc.recipe.model import Recipe
from verlc.tools.plan.gpus import gpu_named
from verlc.tools.plan.runtime_memory import estimate
from verlc.tools.plan.tuning import choices, describe, tune


def recipe_of(rank=0, prompts=64, lengths=(256, 256), **placement):
    usual = {"device": "cuda", "precision": "bfloat16", "engine": "vllm"}
    return Recipe.model_validate(
        {
            "recipe_format": 1,
            "model": {"path": "model", "lora": {"rank": rank, "alpha": 32.0} if rank else None},
            "data": {"train": ["rows.jsonl"], "max_prompt_tokens": lengths[0]},
            "sampling": {"samples_per_prompt": 8, "max_response_tokens": lengths[1]},
            "schedule": {"prompts_per_iteration": prompts, "prompts_per_update": prompts},
            "placement": {**usual, "backend": "fsdp" if "workers" in placement else "local", **placement},
        }
    )


def chosen(model, card, can_split=True, **settings):
    """Whatever is chosen must fit."""
    recipe, shapes, gpu = recipe_of(**settings), shapes_from(MODELS[model]), gpu_named(card)
    placement = tune(recipe, shapes, gpu, min(8, recipe.placement.workers), can_split)
    assert estimate(recipe.model_copy(update={"placement": placement}), shapes, gpu).excess(gpu) == 0
    return placement


@pytest.mark.parametrize(("prompt", "tokens"), [(16, 528), (128, 640), (512, 2560), (2048, 4096)])
def test_a_cpu_takes_a_prompt_with_a_few_responses(prompt, tokens):
    recipe = recipe_of(lengths=(prompt, 64), device="cpu", precision="float32", engine="embedded")
    assert describe(recipe.placement, tune(recipe, None, None, 1)) == (
        f"chose micro_batch_tokens={tokens}, generation_batch=64, gradient_checkpointing=false, offload=false"
    )


def test_a_large_model_spreads_vllm_before_it_offloads():
    spread = chosen("qwen3-30b-a3b", "h100-80g", workers=8)
    assert (spread.vllm.tensor_parallel, spread.offload) == (2, False)
    assert "vllm.tensor_parallel=2" in describe(recipe_of(workers=8).placement, spread)
    assert chosen("qwen3-30b-a3b", "h100-80g", workers=8, vllm={"tensor_parallel": 1}).vllm.tensor_parallel == 1
    assert chosen("qwen3-4b", "h100-80g", workers=8).vllm.tensor_parallel == 1


def test_an_unknown_model_gets_frugal_sizes():
    assert shapes_from({"model_type": "custom"}) is None
    placement = tune(recipe_of(workers=16), None, gpu_named("h200"), 8)
    assert (placement.tokens, placement.shard_size, placement.vllm.memory_share) == (4096, 16, 0.5)
    assert placement.gradient_checkpointing
    assert placement.reshard
    assert placement.vllm.offload_learner


def test_room_goes_to_speed():
    placement = chosen("qwen3-0.6b", "h100-80g", workers=2)
    assert placement.tokens >= 16384
    assert not any((placement.gradient_checkpointing, placement.reshard, placement.vllm.offload_learner))
    assert placement.vllm.memory_share < 0.3


def test_a_micro_batch_is_no_larger_than_the_work():
    assert chosen("qwen3-0.6b", "h100-80g", prompts=2).tokens == 2 * (256 + 8 * 256)


def test_each_saving_waits_until_the_cheaper_ones_are_not_enough():
    def savings(card):
        placement = chosen("qwen3-4b", card)
        return placement.vllm.offload_learner, placement.gradient_checkpointing, placement.offload

    assert savings("h200") == (False, False, False)
    assert savings("h100-80g") == (True, True, False)
    assert savings("48g")[2] is True


def test_shards_stay_in_a_node_if_they_fit_one():
    cluster = {"workers": 32, "vllm": {"tensor_parallel": 4}}
    assert [chosen(model, "h100-80g", **cluster).shard_size for model in ("qwen2.5-7b", "qwen2.5-32b")] == [8, 16]


def test_experts_are_sharded_further_for_larger_micro_batches():
    placement = chosen("qwen3-30b-a3b", "h100-80g", prompts=256, workers=16, vllm={"tensor_parallel": 4})
    assert (placement.shard_size, placement.tokens) == (16, 36864)


def test_a_sequence_is_split_only_if_it_must_be_and_can_be():
    job = {"workers": 8, "prompts": 8, "lengths": (256, 32000), "vllm": {"tensor_parallel": 4}}
    assert chosen("qwen2.5-7b", "h100-80g", **job).sequence_parallel == 1
    split = chosen("qwen2.5-7b", "32g", **job)
    assert split.sequence_parallel in (2, 4)
    assert split.tokens * split.sequence_parallel >= 32256
    assert not split.offload
    whole = chosen("qwen2.5-7b", "32g", can_split=False, **job)
    assert (whole.sequence_parallel, whole.offload) == (1, True)


def test_what_the_user_set_stays_and_the_rest_adapts():
    free = chosen("qwen3-4b", "h100-80g", rank=32)
    assert chosen("qwen3-4b", "h100-80g", rank=32, gradient_checkpointing=True).tokens > free.tokens
    large = chosen("qwen3-4b", "h100-80g", rank=32, micro_batch_tokens=30000, vllm={"memory_share": 0.85})
    assert (large.tokens, large.vllm.memory_share) == (30000, 0.85)
    assert large.gradient_checkpointing
    assert large.vllm.offload_learner
    assert not free.gradient_checkpointing
    assert not free.vllm.offload_learner


def test_vllm_on_its_own_gpus_owes_the_learner_nothing():
    shared = chosen("qwen3-4b", "l4", rank=32, workers=1)
    separate = chosen("qwen3-4b", "l4", rank=32, workers=1, vllm={"own_replicas": 1})
    assert separate.vllm.memory_share > 0.9 > shared.vllm.memory_share
    assert separate.vllm.offload_learner is None


def test_the_decoder_takes_the_rows_that_fit():
    rows = [chosen("qwen3-0.6b", card, engine="embedded").generation_batch for card in ("l4", "h100-80g")]
    assert 64 < rows[0] < rows[1] == 512


def test_a_plan_shows_the_choices_of_a_run(plan, verlc):
    recipe = recipe_of(rank=8, lengths=(512, 512))
    words = ["recipe.yaml", "--set", "model.lora={rank: 8, alpha: 32}", "--set", "sampling.samples_per_prompt=8"]
    words += ["--set", "schedule.prompts_per_iteration=64"]
    placement = tune(recipe, shapes_from(MODELS["qwen2.5-7b"]), gpu_named("48g"), 1)
    planned = plan(*words, "--gpu", "48g")
    assert planned["chosen"] == choices(recipe.placement, placement)
    assert planned["step"]["actor"]["micro_batch_tokens"] == placement.tokens
    assert describe(recipe.placement, placement).removeprefix("chose") in verlc("plan", *words, "--gpu", "48g").stdout
    assert plan(*words)["chosen"] == {}


def test_more_gpus_are_the_same_as_more_workers(plan):
    words = ["recipe.yaml", "--gpu", "h100-80g", "--model-config", write_model("qwen3-30b-a3b", "moe")]
    written = plan(*words, "--set", "placement.backend=fsdp", "--set", "placement.workers=8")
    assert written["chosen"]["vllm.tensor_parallel"] == 2
    assert plan(*words, "--gpus", 8) == written
