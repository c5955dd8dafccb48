"""For each family, the manual's loaders give the policy that was trained."""

import pytest
import torch
from peft import AutoPeftModelForCausalLM, PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoModelForSequenceClassification

from tests.runtime.exporting import LORA, gap_to_the_run
from tests.runtime.families import EXPERTS, FAMILIES, train_adapter
from tests.runtime.learners import make_worker, trained_weights, update
from tests.runtime.tiny import GROUPED, save_classifier, save_tiny
from tests.runtime.vision import TOWERS
from verlc.recipe.load import load_recipe
from verlc.recipe.model import RewardModel
from verlc_runtime.learner.train_state import as_checkpointed
from verlc_runtime.rewards.classifier import Classifier

QUICK = ("gemma2", "qwen2_moe", "qwen3_5")
# transformers' default attention leaves out Gemma 2's cap.
EXACT = {"attn_implementation": "eager"}


@pytest.mark.parametrize("kind", [pytest.param(k, marks=[] if k in QUICK else pytest.mark.slow) for k in FAMILIES])
def test_an_adapter_and_a_merged_model_give_the_runs_logprobs(workspace, verlc, kind):
    run = train_adapter(workspace, kind)
    for options in (["--out", "adapter"], ["--out", "merged", "--merge"]):
        assert verlc("export-adapter", "--run", run.folder, *options).exit_code == 0
    loader = AutoModelForImageTextToText if kind in TOWERS else AutoModelForCausalLM
    base = loader.from_pretrained(kind, **EXACT)
    banned = [getattr(base.config, name, None) for name in ("image_token_id", "video_token_id")]
    assert gap_to_the_run(base, run) > 0.01
    assert gap_to_the_run(PeftModel.from_pretrained(base, "adapter"), run) < 1e-4
    assert gap_to_the_run(loader.from_pretrained("merged"), run) < 1e-4
    if kind in TOWERS and kind != "qwen3_5":
        # These have no text-only class.
        with pytest.raises(ValueError, match="Unrecognized configuration"):
            AutoPeftModelForCausalLM.from_pretrained("adapter")
    else:
        adapted = AutoPeftModelForCausalLM.from_pretrained("adapter", **EXACT)
        # PEFT adds a row for a token that the tiny Qwen3.5 lacks.
        adapted.resize_token_embeddings(base.config.get_text_config().vocab_size)
        adapted.config.image_token_id, adapted.config.video_token_id = banned
        assert gap_to_the_run(adapted, run) < 1e-4
    if kind == "qwen3_vl_moe":
        merged = load_file("merged/model.safetensors")
        assert merged["model.language_model.layers.0.mlp.experts.down_proj"].shape == (4, 8, 64)
    parts = {part for name in load_file("adapter/adapter_model.safetensors") for part in name.split(".")}
    assert parts.isdisjoint({"gate", "router", "shared_expert_gate", "visual"})


def test_a_checkpoint_with_adapters_on_its_routers_goes_on_with_them(workspace, tmp_path):
    save_tiny(tmp_path / "moe", "qwen2_moe", **GROUPED, **EXPERTS, shared_expert_intermediate_size=8)
    job, targets = ("model.path=./moe", LORA), ["all-linear", "gate", "shared_expert_gate"]
    worker = make_worker(*job, f"model.lora.target_modules={targets}")
    update(worker)
    worker.save_state(tmp_path / "state")
    assert sum(".mlp.gate." in name or "shared_expert_gate" in name for name in trained_weights(worker)) == 8
    assert as_checkpointed(load_recipe("recipe.yaml", job), tmp_path / "state").model.lora.target_modules == targets
    with pytest.raises(ValueError, match=r"mlp\.gate\..*which this model does not train"):
        make_worker(*job).load_state(tmp_path / "state")


@torch.no_grad()
def test_a_gemma_2_reward_model_keeps_its_cap(tmp_path):
    folder = save_classifier(tmp_path, kind="gemma2", **GROUPED, attn_logit_softcapping=0.001)
    tokens = torch.tensor([[2, 5, 6, 7, 3]])
    exact, uncapped = (
        AutoModelForSequenceClassification.from_pretrained(folder, **options)(tokens).logits.item()
        for options in (EXACT, {})
    )
    found = Classifier(RewardModel(path=str(folder)), "cpu", torch.float32)._model(tokens).logits.item()
    assert found == pytest.approx(exact, abs=1e-6) != uncapped
