"""Upstream's own example scripts, unedited, import and train a real model."""

import json

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.checkouts import checkout
from tests.runtime.tiny import plain_evaluate
from tests.runtime.workspace import Run, write_jsonl
from verlc.recipe.load import load_recipe

pytestmark = pytest.mark.slow

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# A score that differs between nearly any two responses, so that every group has something to learn.
REWARDS = """
def for_verl(data_source, solution_str, ground_truth, extra_info=None):
    return sum(map(ord, solution_str)) % 101 / 101

def for_easyr1(inputs):
    return [{"overall": for_verl(None, one["response"], one["ground_truth"])} for one in inputs]
"""


@pytest.fixture
def rewards(tmp_path):
    (tmp_path / "rewards.py").write_text(REWARDS)
    return tmp_path / "rewards.py"


def import_and_train(verlc, folder, script, overrides):
    """Two iterations of two prompts with three samples each, and an update for each prompt."""
    recipe = folder / "job.yaml"
    imported = verlc("import", script, "--out", recipe, "--json", "--", *overrides)
    assert json.loads(imported.stdout)["status"] == "ready", imported.stdout
    trained = verlc("train", recipe, "--runs-dir", folder, "--run-id", "run", "--json")
    assert trained.exit_code == 0, trained.stderr
    summary = json.loads(trained.stdout)
    assert (summary["trajectories"], summary["actor_updates"]) == (12, 4)
    return load_recipe(recipe), Run(folder / "run")


def assert_learned(run, model):
    """The saved weights favour the responses with an advantage, and the KL term has seen them move."""
    sequences = [(record["prompt_tokens"], record["response_tokens"]) for record in run.log("trajectories")]
    base = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    with torch.no_grad():
        (before, _, mask), (after, _, _) = plain_evaluate(base, sequences), plain_evaluate(model, sequences)
    assert ((after - before) * mask).sum(dim=1) @ torch.tensor(run.column("advantages", "advantage")) > 0.1
    assert run.metric("actor/kl_loss")[-1] > 0


def test_verls_script_trains_every_weight(verlc, tmp_path, rewards):
    script = checkout("verl-0.9.0") / "examples/grpo_trainer/run_qwen3_8b_fsdp.sh"
    assert verlc("data", "sample", "--reward-profile", "addition", "--rows", 4, "--out", "rows.parquet").exit_code == 0
    overrides = [
        f"actor_rollout_ref.model.path={SMOL}",
        "data.train_files=rows.parquet",
        f"reward.custom_reward_function.path={rewards}",
        "reward.custom_reward_function.name=for_verl",
        "data.train_batch_size=2",
        "data.max_response_length=8",
        "actor_rollout_ref.actor.ppo_mini_batch_size=1",
        "actor_rollout_ref.rollout.n=3",
        "trainer.total_epochs=1",
        "data.val_files=null",
        "trainer.logger=console",
    ]
    recipe, run = import_and_train(verlc, tmp_path, script, overrides)
    assert (recipe.model.lora, recipe.kl.in_loss.coef, recipe.kl.in_loss.estimator) == (None, 0.001, "k3")
    assert_learned(run, AutoModelForCausalLM.from_pretrained(run.final))


def test_easyr1s_script_trains_an_adapter(verlc, tmp_path, rewards, monkeypatch):
    monkeypatch.chdir(checkout("easyr1-b44b311"))
    rows = [{"problem": f"What is {n} + 1?", "answer": str(n + 1)} for n in range(4)]
    overrides = [
        f"worker.actor.model.model_path={SMOL}",
        "worker.actor.model.lora.rank=8",
        f"data.train_files={write_jsonl(tmp_path / 'rows.jsonl', rows)}",
        f"worker.reward.reward_function={rewards}:for_easyr1",
        "data.rollout_batch_size=2",
        "data.max_response_length=8",
        "worker.actor.global_batch_size=1",
        "worker.rollout.n=3",
        "trainer.max_steps=2",
        "data.val_files=''",
        "trainer.logger=[console]",
    ]
    recipe, run = import_and_train(verlc, tmp_path, "examples/qwen2_5_7b_math_grpo.sh", overrides)
    assert (recipe.model.lora.alpha, recipe.loss.clip_high, recipe.kl.in_loss.coef) == (64, 0.3, 0.01)
    prompt = AutoTokenizer.from_pretrained(run.final).decode(run.column("trajectories", "prompt_tokens")[0])
    assert "\\boxed" in prompt, "the example's prompt template applies"
    assert_learned(run, AutoPeftModelForCausalLM.from_pretrained(run.final, dtype=torch.float32))
