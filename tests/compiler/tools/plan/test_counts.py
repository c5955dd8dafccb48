"""Batches, counts and the objective."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from verlc.upstream.profiles import profile_ids

COUNTS = ("prompts", "iterations", "trajectories", "actor_updates", "critic_updates")
ACTOR = "actor_rollout_ref.actor"
PPO = ["algorithm.adv_estimator=gae", "critic.model.path=model", "critic.ppo_micro_batch_size_per_gpu=4"]


@pytest.mark.parametrize("profile", profile_ids())
def test_one_job_has_one_plan_under_every_release(plan, profile):
    found = plan("run.sh" if profile.startswith("verl") else "easy.yaml", "--profile", profile)
    assert [found[name] for name in COUNTS] == [600, 4, 4096, 16, 0]
    actor = found["step"]["actor"]
    assert (found["step"]["sequences"], actor["mini_batches"], actor["sequences_per_mini_batch"]) == (1024, 4, 256)
    assert (found["gpus"], actor["sequences_per_gpu"], actor["micro_batches_per_gpu"]) == (8, 32, 4)
    assert (found["profile"], found["memory"]["basis"]) == (profile, "estimate")


def test_a_dry_run_shows_the_same_plan(plan, verlc):
    planned = plan("recipe.yaml", "--set", "advantage.estimator=gae", "--set", "critic.passes=3")
    assert [planned[name] for name in COUNTS] == [600, 4, 4096, 16, 48]
    words = ["train", "recipe.yaml", "--dry-run", "--set", "advantage.estimator=gae", "--set", "critic.passes=3"]
    dry = json.loads(verlc(*words, "--json").stdout)
    assert {name: dry.get(name, []) for name in planned} == planned
    assert verlc("plan", words[1], *words[3:]).stdout in verlc(*words).stdout


def test_the_critic_has_its_own_mini_batches(plan):
    found = plan("run.sh", "--profile", "verl-0.7.1", "--", *PPO, "critic.ppo_mini_batch_size=128")
    assert (found["critic_updates"], found["step"]["critic"]["micro_batches_per_gpu"]) == (8, 16)
    # The newer workers batch the critic by tokens, whatever its sizes say.
    critic = plan("run.sh", "--profile", "verl-0.9.0", "--", *PPO)["step"]["critic"]
    assert (critic["micro_batch_sequences"], critic["micro_batch_tokens"]) == (None, 32768)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], [32, 4, 8, 16384]),
        ([f"{ACTOR}.ulysses_sequence_parallel_size=2"], [64, 8, 8, 8192]),
        ([f"{ACTOR}.use_dynamic_bsz=True", f"{ACTOR}.ppo_max_token_len_per_gpu=5000"], [32, 14, None, 5000]),
        ([f"{ACTOR}.ppo_micro_batch_size_per_gpu=null", f"{ACTOR}.ppo_micro_batch_size=16"], [32, 16, 2, 4096]),
        (["trainer.nnodes=2"], [16, 2, 8, 16384]),
    ],
)
def test_micro_batches(plan, overrides, expected):
    actor = plan("run.sh", "--", *overrides)["step"]["actor"]
    names = ("sequences_per_gpu", "micro_batches_per_gpu", "micro_batch_sequences", "micro_batch_tokens")
    assert [actor[name] for name in names] == expected


@pytest.mark.parametrize(
    ("words", "checkpoints"),
    [
        (["run.sh"], 0),
        (["run.sh", "--", "trainer.save_freq=3"], 2),
        (["run.sh", "--", "trainer.save_freq=3", "trainer.total_training_steps=9"], 1),
        (["easy.yaml"], 1),
        (["recipe.yaml"], 1),
        (["recipe.yaml", "--set", "checkpoints.every=2"], 2),
    ],
)
def test_checkpoints(plan, words, checkpoints):
    assert plan(*words)["checkpoints"] == checkpoints


def test_the_disk_that_a_run_needs(plan, verlc):
    words = ["recipe.yaml", "--set", "checkpoints={every: 2, minutes: null}"]
    found = plan(*words)
    # Two steps with the optimiser's state, and the end with the weights beside that.
    assert found["disk"]["checkpoints"] == 3
    assert found["disk"]["checkpoint_bytes"] == found["model"]["parameters"] * (2 * 12 + 16)
    assert "284 GiB for 3 checkpoints" in verlc("train", *words, "--dry-run").stdout
    with_critic = plan(*words, "--set", "advantage.estimator=gae")["disk"]["checkpoint_bytes"]
    assert with_critic == pytest.approx(2 * found["disk"]["checkpoint_bytes"], rel=0.05)
    assert plan("run.sh")["disk"] is plan("recipe.yaml", "--set", "model.path=org/name")["disk"] is None


def test_without_the_data_counts_are_null_until_its_size_is_given(plan):
    Path("rows.jsonl").unlink()
    found = plan("run.sh", "--", "trainer.save_freq=1", *PPO)
    assert [found[name] for name in (*COUNTS, "checkpoints")] == [None] * 6
    assert found["step"]["actor"]["updates"] == 4
    assert plan("run.sh", "--rows", 1024)["actor_updates"] == 32
    assert plan("run.sh", "--", "trainer.total_training_steps=2")["trajectories"] == 2048


def test_an_unknown_hides_only_what_depends_on_it(plan, verlc):
    script = Path("run.sh").read_text().replace("rollout.n=4", "rollout.n=$N").replace("path=model", "path=$M/qwen")
    Path("run.sh").write_text(script)
    found = plan("run.sh", "--model-config", "model")
    assert [found[name] for name in COUNTS] == [600, 4, None, 16, 0]
    assert (found["step"]["sequences"], found["memory"], found["model"]["path"]) == (None, None, "${M}/qwen")
    assert "${N}" in found["notes"][0]
    assert "256 prompts x ? samples" in verlc("plan", "run.sh").stdout
    assert plan("run.sh", "--env", "N=2")["trajectories"] == 2048


def test_turns_and_replies_count_within_the_response(plan, verlc):
    turns = "actor_rollout_ref.rollout.multi_turn"
    limits = ["max_assistant_turns=9", "max_user_turns=2", "max_parallel_calls=2", "max_tool_response_length=100"]
    words = [
        "run.sh",
        "--",
        "actor_rollout_ref.rollout.agent.default_agent_loop=tool_agent",
        *(f"{turns}.{one}" for one in limits),
    ]
    assert plan("run.sh")["step"]["turns"] is None
    assert plan(*words)["step"]["turns"] == {
        "policy_turns": 3,
        "replies": 2,
        "reply_characters": 200,
        "reply_tokens": 100,
    }
    assert "up to 3 turns and 2 replies of up to 200 characters" in verlc("plan", *words).stdout


def test_a_job_that_our_runtime_refuses_still_has_a_plan(plan):
    found = plan("run.sh", "--", "actor_rollout_ref.rollout.agent.agent_loop_config_path=/a.yaml")
    assert found["actor_updates"] == 16
    assert any(note.startswith("the plan leaves out") for note in found["notes"])


@pytest.mark.parametrize(
    ("words", "name", "text"),
    [
        (["run.sh"], "kl", "none"),
        (["run.sh", "--", f"{ACTOR}.kl_loss_coef=0.5"], "kl", "none"),
        (["run.sh", "--", f"{ACTOR}.use_kl_loss=True"], "kl", "0.001 x k3 in the loss, against a copy of the model"),
        (["easy.yaml"], "kl", "0.001 x k1 in the reward, against a copy of the model"),
        (["run.sh", "--", f"{ACTOR}.clip_ratio=0.5"], "clip", "ratio in [0.8, 1.2], capped at 3"),
        (["easy.yaml"], "clip", "ratio in [0.8, 1.3], capped at 3"),
        (["run.sh", "--", f"{ACTOR}.policy_loss.loss_mode=gpg"], "clip", "none"),
        (["recipe.yaml", "--set", "schedule.prompts_per_update=256"], "clip", "with one update a step the ratio is 1"),
        (["easy.yaml"], "reward", "reward.py:score"),
        (["run.sh", "--profile", "verl-0.9.0", "--", "custom_reward_function.path=r.py"], "reward", "each data_source"),
        (["run.sh", "--profile", "verl-0.6.1", "--", "custom_reward_function.path=r.py"], "reward", "compute_score"),
    ],
)
def test_what_is_in_force(plan, words, name, text):
    assert plan(*words)["objective"][name].endswith(text)


def test_a_byte_order_mark_and_crlf_change_nothing(plan):
    clean = [plan(name) for name in ("easy.yaml", "recipe.yaml")]
    for path in map(Path, ("easy.yaml", "recipe.yaml", "model/config.json")):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert [plan(name) for name in ("easy.yaml", "recipe.yaml")] == clean


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["gone.sh"], 2, "gone.sh does not exist"),
        (["empty.yaml"], 2, "empty.yaml is empty"),
        (["run.sh", "--fit"], 2, "--gpu h100-80g"),
        (["run.sh", "--gpu", "h10-80g"], 2, "did you mean `h100-80g`?"),
        (["run.sh", "--gpu", "a100"], 2, "a100-40g or a100-80g"),
        (["run.sh", "--set", "a=1"], 2, "after `--`"),
        (["recipe.yaml", "--", "a=1"], 2, "recipe.yaml is a recipe"),
        (["run.sh", "--model-config", "run.sh"], 2, "run.sh is not valid JSON"),
        (["run.sh", "--model-config", "other.json"], 2, "other.json has no `hidden_size`"),
        (["run.sh", "--model-config", "zero.json"], 2, "not a whole number above 0"),
        (["run.sh", "--rows", 5], 1, "only 5 can be drawn"),
        (["run.sh", "--rows", 5, "--", "data.train_files=${oc.env:ROWS}"], 1, "drawn from the dataset"),
        (["run.sh", "--", "data.train_batch_sise=1"], 1, "train_batch_sise"),
        (["run.sh", "--", "algorithm.adv_estimator=grop"], 1, "did you mean `grpo`?"),
    ],
)
def test_bad_input(plan, words, status, message):
    Path("empty.yaml").write_text("\n")
    Path("other.json").write_text("{}")
    Path("zero.json").write_text('{"hidden_size": 0}')
    assert message in " ".join(plan(*words, status=status)["error"].values())


def test_an_input_can_be_a_pipe(plan):
    reader, writer = os.pipe()
    os.write(writer, Path("recipe.yaml").read_bytes())
    os.close(writer)
    assert plan(f"/dev/fd/{reader}") == plan("recipe.yaml")
    os.close(reader)


def test_a_size_beyond_any_gpu_is_no_crash(plan):
    found = plan("run.sh", "--gpu", "l4", "--", f"data.max_response_length={10**400}")
    assert "too large" in found["memory_notes"][-1]


def test_no_secret_is_shown(plan, verlc):
    secret = "hf_Zk3QmW8xLp2Rt7VbN5yHc9DsJ4aGe6UfT1"
    script = Path("run.sh").read_text().replace("python3", f"HF_TOKEN={secret}\npython3")
    Path("run.sh").write_text(script.replace("path=model", "path=/models/$HF_TOKEN"))
    result = verlc("plan", "run.sh", "--model-config", "model", "--gpu", "h100-80g", "--gpus", 4, "--fit")
    assert ("/models/${HF_TOKEN}" in result.output, secret in result.output) == (True, False)


def test_planning_needs_no_extra(plan):
    blocked = ["torch", "transformers", "huggingface_hub", "datasets", "pyarrow", "numpy", "rich"]
    program = f"import sys; sys.modules.update(dict.fromkeys({blocked})); from verlc.cli.main import main; main()"
    words = ["plan", "run.sh", "--gpu", "h100-80g", "--gpus", "4", "--fit"]
    result = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "256 prompts x 4 samples = 1,024 sequences" in result.stdout
