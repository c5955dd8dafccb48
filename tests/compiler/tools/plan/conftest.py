import json
from pathlib import Path

import pytest

from counting.shapes import write_model

VERL = """#!/bin/bash
python3 -m verl.trainer.main_ppo algorithm.adv_estimator=grpo data.train_files=rows.jsonl data.val_files=rows.jsonl \\
  data.train_batch_size=256 data.max_prompt_length=1024 data.max_response_length=1024 \\
  actor_rollout_ref.model.path=model actor_rollout_ref.model.use_remove_padding=True \\
  actor_rollout_ref.actor.ppo_mini_batch_size=64 actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=8 \\
  actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu=16 \\
  actor_rollout_ref.rollout.name=vllm actor_rollout_ref.rollout.n=4 trainer.total_epochs=2 "$@"
"""
EASYR1 = """data: {train_files: rows.jsonl, val_files: rows.jsonl, rollout_batch_size: 256, max_response_length: 1024}
worker:
  actor: {global_batch_size: 64, micro_batch_size_per_device_for_update: 8, model: {model_path: model}}
  rollout: {n: 4, val_override_config: {n: 1}}
  reward: {reward_function: "reward.py:score"}
trainer: {total_epochs: 2}
"""
RECIPE = """recipe_format: 1
model: {path: model}
data: {train: [rows.jsonl], overlong: keep-end}
sampling: {samples_per_prompt: 4}
schedule: {prompts_per_iteration: 256, prompts_per_update: 64, epochs: 2}
"""


@pytest.fixture
def plan(verlc, monkeypatch):
    """The JSON of `verlc plan`, in a folder with one job of each kind, 600 rows and the shape of a 7B model."""
    for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_HOME", "hub-home")
    write_model("qwen2.5-7b")
    row = {"prompt": [{"role": "user", "content": "hi"}], "answer": "1", "reward_model": {"ground_truth": "1"}}
    rows = (json.dumps({**row, "data_source": "openai/gsm8k"}) + "\n") * 600
    reward = "def score(inputs):\n    return [{'overall': 1} for _ in inputs]\n"
    files = {"run.sh": VERL, "easy.yaml": EASYR1, "recipe.yaml": RECIPE, "rows.jsonl": rows, "reward.py": reward}
    for name, text in files.items():
        Path(name).write_text(text)

    def run(*words, status=0):
        result = verlc("plan", "--json", *words)
        assert result.exit_code == status, result.output[-900:]
        return json.loads(result.stdout)

    return run


@pytest.fixture
def phases(plan):
    return lambda *words: {phase["phase"]: phase for phase in plan(*words)["memory"]["phases"]}
