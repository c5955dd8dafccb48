"""Real vLLM as the engine: in this process, and as Ray actors beside FSDP2."""

import shutil
from pathlib import Path
from statistics import fmean

import pytest
from huggingface_hub import snapshot_download

from cluster.island import VLLM, as_options
from cluster.test_fsdp import KILLING, LORA, TWO
from training.test_images import SMOL_VLM, smol_vlm_job
from training.test_learning import SMOL, smol_job
from training.tiny import save_tiny
from training.workspace import verl_row, write_jsonl
from verlc.recipe import load_recipe
from verlc_runtime.rollout.vllm_arguments import engine_arguments

# On the CPU a cache block is 128 tokens, and the same prompts come back after each update.
LONG_PROMPTS = [verl_row(f"say {'a b c d e f g ' * 30}{last}") for last in "hij"]
JOB = ("model.path=./wide", "data.train=long.jsonl", "schedule.epochs=3", "sampling.temperature=0.8")
GAP = "rollout_corr/logprob_gap"
SMALL_BUCKETS = "import verlc_runtime.learner.sender as sender\nsender.BUCKET_ELEMENTS = 5000\n"
STALE = """
from verlc_runtime.learner.sender import Sender
bucket, first = Sender.bucket, {}
Sender.bucket = lambda self, n: first.setdefault(n, {name: one.clone() for name, one in bucket(self, n).items()})
"""


@pytest.fixture(autouse=True)
def _wide_model(workspace):
    """vLLM's attention takes no head as small as the other tests'."""
    save_tiny(Path("wide"), "qwen3", hidden_size=64, head_dim=32, initializer_range=0.1, tie_word_embeddings=True)
    write_jsonl("long.jsonl", LONG_PROMPTS)


def with_prelude(prelude):
    """A reward file is the one piece of a user's code that runs in the training process."""
    Path("reward.py").write_text(prelude + Path("reward.py").read_text())


def assert_follows_the_learner(run):
    assert run.column("trajectories", "policy_version")[::9] == [0, 2, 4]
    assert max(run.metric(GAP)) < 1e-4 < 1e-2 < min(map(abs, run.metric("actor/ppo_kl")))
    assert "engine_mismatch" not in run.column("events", "event")


def test_log_probabilities_follow_each_update_through_buckets(island):
    with_prelude(SMALL_BUCKETS)
    run = island.train(*JOB, *VLLM, "validation={data: [long.jsonl], samples_per_prompt: 2, every: 1}")
    assert_follows_the_learner(run)
    assert run.column("validations", "policy_version") == [0, 2, 4, 6]


def test_replicas_beside_two_ranks_follow_each_adapter(island):
    assert_follows_the_learner(island.train(*JOB, *VLLM, LORA, options=TWO))
    assert island.is_left_empty()


@pytest.mark.slow
def test_replicas_beside_two_ranks_follow_every_weight_and_survive_a_kill(island):
    Path("kill.py").write_text(KILLING.format(calls=(15,), host="ReplicaHost"))
    run = island.train(*JOB, *VLLM, "checkpoints.every=1", "reward.function=kill.py:f", options=TWO, KILL="1")
    assert_follows_the_learner(run)
    assert any("vLLM replica" in event["details"].get("cause", "") for event in run.log("events"))


@pytest.mark.slow
def test_stale_weights_sound_the_alarm(island):
    with_prelude(STALE)
    done = island.verlc("train", "recipe.yaml", *as_options([*JOB, *VLLM]))
    assert [f"in iteration {n} the engine's log-probabilities" in done.stderr for n in (1, 2)] == [False, True]


@pytest.mark.slow
def test_overlap_samples_one_step_behind_and_replays_exactly(island):
    overlap = ("sampling.overlap=true", "placement.vllm.own_replicas=1", "correction.weights={level: token}")
    run = island.train(*JOB, *VLLM, *overlap, "checkpoints.every=1", options=["--backend", "fsdp"])
    assert run.column("trajectories", "policy_version")[::9] == [0, 0, 2]
    assert run.metric(GAP)[0] < 1e-4 < 1e-2 < run.metric(GAP)[1]
    assert run.metric("rollout_corr/rollout_is_mean")[1] != pytest.approx(1, abs=1e-3)
    tokens = run.column("trajectories", "response_tokens")
    assert island.verlc("train", "--resume-from", run.final.parent / "step-000002").returncode == 0
    assert run.column("trajectories", "response_tokens") == tokens
    assert run.column("trajectories", "policy_version")[::9] == [0, 0, 2]


@pytest.mark.slow
def test_tensor_parallel_replicas_follow_each_update(island):
    save_tiny(Path("wide"), "qwen3", hidden_size=64, head_dim=32, initializer_range=0.1, num_key_value_heads=2)
    assert_follows_the_learner(island.train(*JOB, *VLLM, "placement.vllm.tensor_parallel=2", options=TWO))


def test_the_settings_reach_vllm_under_names_that_it_has(island):
    settings = ["placement={backend: fsdp, workers: 2, engine: vllm, device: cuda, precision: bfloat16}"]
    settings += ["placement.vllm={tensor_parallel: 2, memory_share: 0.3, options: {block_size: 32}}"]
    given = engine_arguments(load_recipe("recipe.yaml", settings), longest=99, adapter={"r": 12, "rank_pattern": {}})
    expected = {"tensor_parallel_size": 2, "gpu_memory_utilization": 0.3, "block_size": 32, "max_lora_rank": 16}
    assert given.items() >= {**expected, "enable_sleep_mode": True}.items()
    done = island.python("-c", "import vllm; print(*vllm.EngineArgs.__dataclass_fields__)")
    assert given.keys() <= set(done.stdout.split())


@pytest.mark.slow
def test_images_reach_vllm(island):
    source = snapshot_download(SMOL_VLM, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    job = smol_vlm_job((64, 64))
    # vLLM reads the processor from the model's folder.
    shutil.copytree("processor", "smol")
    Path("smol/model.safetensors").symlink_to(Path(source, "model.safetensors"))
    schedule = "schedule={prompts_per_iteration: 2, prompts_per_update: 2}"
    run = island.train(
        *job, *VLLM, "model.path=./smol", schedule, "sampling={samples_per_prompt: 3, max_response_tokens: 6}"
    )
    assert max(run.metric(GAP)) < 2e-3


@pytest.mark.slow
def test_reward_rises_with_ray_fsdp_and_vllm_together(island, verlc):
    snapshot_download(SMOL, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    run = island.train(
        *smol_job(verlc, "addition"),
        *VLLM,
        "sampling={samples_per_prompt: 8, max_response_tokens: 8}",
        "schedule={prompts_per_iteration: 4, prompts_per_update: 4, max_iterations: 20}",
        options=TWO,
    )
    rewards = run.metric("critic/score/mean")
    print(f"first {rewards[0]:.2f}, mean of the last five {fmean(rewards[-5:]):.2f}, gap {max(run.metric(GAP)):.1e}")
    assert fmean(rewards[-5:]) > rewards[0] + 0.25
    assert max(run.metric(GAP)) < 1e-3
