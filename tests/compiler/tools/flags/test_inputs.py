"""`train` on a recipe, an upstream job and flags alike."""

from pathlib import Path

import pytest

from tests.compiler.tools.flags.inputs import RECIPE, SECRET, write_inputs


@pytest.fixture(autouse=True)
def files(verlc):
    write_inputs()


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
        ("actor_rollout_ref.rollout.agent.default_agent_loop=mine", "needs what the runtime does not have"),
        ("data.train_batch_sise=4", "describes no training job"),
    ],
)
def test_a_script_that_does_not_lower_is_refused(verlc, override, message):
    result = verlc("train", "run.sh", "--", override)
    assert (result.exit_code, message in result.stderr, override.partition("=")[0] in result.stderr) == (1, True, True)
