"""Training from flags and from an upstream script, with no recipe file."""

import json
from pathlib import Path

from tests.compiler.tools.flags.inputs import SECRET, write_inputs
from tests.runtime.tiny import save_tiny
from verlc.recipe.load import load_recipe


def train(verlc, *words):
    write_inputs()
    save_tiny(Path("tiny"))
    result = verlc("train", "--json", "--run-id", "one", "--set", "placement.device=cpu", *words)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout), next(Path("runs/one").glob("config.submitted.*"))


def test_flags_train_what_their_dry_run_counts(verlc):
    words = ["rl", "--model", "tiny", "--dataset", "rows.jsonl", "--reward", "reward.py:compute_score"]
    words += ["--batch-size", 4, "--group-size", 2, "--max-tokens", 4, "--lora-rank", 2, "--max-steps", 3]
    run, submitted = train(verlc, *words)
    planned = json.loads(verlc("train", "--dry-run", "--json", *words).stdout)
    assert (run["trajectories"], run["actor_updates"]) == (planned["trajectories"], planned["actor_updates"]) == (24, 3)
    assert submitted.read_text().startswith("# verlc train --model tiny --dataset rows.jsonl")
    assert load_recipe(submitted) == load_recipe("runs/one/config.validated.yaml")


def test_a_script_trains_directly_and_its_secret_is_not_kept(verlc):
    run, submitted = train(verlc, "run.sh", "--profile", "verl-0.9.0", "--", "data.train_batch_size=8")
    assert (run["trajectories"], run["actor_updates"]) == (16, 4)
    assert "export HF_TOKEN=" in submitted.read_text()
    assert submitted.read_text().endswith("# overrides: data.train_batch_size=8\n")
    assert not any(SECRET.encode() in file.read_bytes() for file in Path("runs").rglob("*") if file.is_file())
