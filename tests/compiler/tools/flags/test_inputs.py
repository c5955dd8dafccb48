"""`train` on a recipe, an upstream job and flags alike."""

import json
from pathlib import Path

import pytest

from tests.runtime.tiny import save_tiny
from verlc.recipe import load_recipe

SECRET = "hf_Zk3QmW8xLp2Rt7VbN5yHc9DsJ4aGe6UfT1"
SCRIPT = f"""#!/bin/bash
export HF_TOKEN={SECRET}
python3 -m verl.trainer.main_ppo algorithm.adv_estimator=grpo data.train_files=rows.jsonl data.val_files=rows.jsonl \\
  data.train_batch_size=4 data.max_response_length=4 actor_rollout_ref.actor.ppo_mini_batch_size=2 \\
  actor_rollout_ref.model.path=tiny actor_rollout_ref.rollout.n=2 actor_rollout_ref.rollout.name=vllm \\
  actor_rollout_ref.actor.use_dynamic_bsz=True trainer.total_epochs=1 trainer.logger=console \\
  trainer.val_before_train=False reward.custom_reward_function.path=reward.py "$@"
"""
RECIPE = """recipe_format: 1
model: {path: "???", lora: {rank: 4, alpha: 8}}
data: {train: [rows.jsonl]}
sampling: {samples_per_prompt: 2}
loss: {policy: gspo, dual_clip: null, aggregation: seq-mean-token-mean}
schedule: {prompts_per_iteration: 4, prompts_per_update: 2}
"""


@pytest.fixture(autouse=True)
def files(verlc):
    row = {"prompt": [{"role": "user", "content": "say a"}], "reward_model": {"ground_truth": "a"}, "data_source": "x"}
    Path("rows.jsonl").write_text((json.dumps(row) + "\n") * 8)
    Path("reward.py").write_text("def compute_score(solution_str, **rest):\n    return len(solution_str)\n")
    Path("run.sh").write_text(SCRIPT)
    Path("recipe.yaml").write_text(RECIPE)


def train(verlc, *words):
    save_tiny(Path("tiny"))
    result = verlc("train", "--json", "--run-id", "one", "--set", "placement.device=cpu", *words)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout), next(Path("runs/one").glob("config.submitted.*"))


def test_flags_train_what_their_dry_run_counts(verlc, dry_run):
    words = ["rl", "--model", "tiny", "--dataset", "rows.jsonl", "--reward", "reward.py:compute_score"]
    words += ["--batch-size", 4, "--group-size", 2, "--max-tokens", 4, "--lora-rank", 2, "--max-steps", 3]
    planned, (run, submitted) = dry_run(*words), train(verlc, *words)
    assert (run["trajectories"], run["actor_updates"]) == (planned["trajectories"], planned["actor_updates"]) == (24, 3)
    assert submitted.read_text().startswith("# verlc train --model tiny --dataset rows.jsonl")
    assert load_recipe(submitted) == load_recipe("runs/one/config.validated.yaml")


def test_a_script_trains_directly_and_its_secret_is_not_kept(verlc):
    run, submitted = train(verlc, "run.sh", "--profile", "verl-0.9.0", "--", "data.train_batch_size=8")
    assert (run["trajectories"], run["actor_updates"]) == (16, 4)
    assert "export HF_TOKEN=" in submitted.read_text()
    assert submitted.read_text().endswith("# overrides: data.train_batch_size=8\n")
    assert not any(SECRET.encode() in file.read_bytes() for file in Path("runs").rglob("*") if file.is_file())


def test_flags_override_a_script(dry_run):
    plan = dry_run("run.sh", "--max-steps", 5, "--group-size", 3, "--set", "schedule.passes=2")
    assert (plan["trajectories"], plan["actor_updates"]) == (60, 20)
    assert plan["recipe"]["model"]["lora"] is None


def test_flags_override_a_recipe_and_leave_the_rest(dry_run):
    recipe = dry_run("recipe.yaml", "--model", "m", "--lora-rank", 2, "--batch-size", 8, "--loss", "ppo")["recipe"]
    assert (recipe["model"]["lora"]["rank"], recipe["model"]["lora"]["alpha"]) == (2, 8)
    assert (recipe["schedule"]["prompts_per_iteration"], recipe["schedule"]["prompts_per_update"]) == (8, 2)
    assert [recipe["loss"][key] for key in ("policy", "dual_clip", "aggregation")] == ["clipped", 3, "token-mean"]
    assert (recipe["optimizer"]["lr"], recipe["checkpoints"]["every"]) == (1e-6, None)
    loss = dry_run("recipe.yaml", "--model", "m", "--loss-config", '{"clip_low_threshold": 0.9}')["recipe"]["loss"]
    assert (loss["policy"], loss["clip_low"]) == ("gspo", 0.1)


def test_a_recipe_with_a_byte_order_mark_and_crlf_is_still_one(dry_run):
    clean = dry_run("recipe.yaml", "--model", "m")
    Path("recipe.yaml").write_bytes(b"\xef\xbb\xbf" + RECIPE.replace("\n", "\r\n").encode())
    assert dry_run("recipe.yaml", "--model", "m") == clean


def test_a_dry_run_shows_no_secret(verlc):
    for options in ([], ["--json"]):
        words = ["--model", "m", "--set", f"reward.kwargs.api_key={SECRET}", "--dry-run", *options]
        result = verlc("train", "recipe.yaml", *words)
        assert (result.exit_code, SECRET in result.output) == (0, False)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("actor_rollout_ref.rollout.multi_turn.enable=True", "needs what the runtime does not have"),
        ("data.train_batch_sise=4", "describes no training job"),
    ],
)
def test_a_script_that_does_not_lower_is_refused(verlc, override, message):
    result = verlc("train", "run.sh", "--", override)
    assert (result.exit_code, message in result.stderr, override.partition("=")[0] in result.stderr) == (1, True, True)
