"""Real vLLM as the engine: in this process, and as Ray actors beside FSDP2."""

import shutil
from pathlib import Path
from statistics import fmean

import pytest
from huggingface_hub import snapshot_download
from peft import PeftModel
from transformers import AutoModelForImageTextToText

from tests.runtime.cluster.island import VLLM, as_options
from tests.runtime.cluster.test_fsdp import KILLING, LORA, TWO
from tests.runtime.cluster.test_weight_sync import EXPERTS
from tests.runtime.data.test_images import SMOL_VLM, smol_vlm_job
from tests.runtime.exporting import SETTLED, gap_to_the_run
from tests.runtime.families import WIDE, WIDE_ROPE
from tests.runtime.test_learning import SMOL, smol_job
from tests.runtime.tiny import save_tiny
from tests.runtime.vision import save_vision_model, write_picture_rows
from tests.runtime.workspace import verl_row, write_jsonl
from verlc.recipe.load import load_recipe
from verlc_runtime.cluster.replicas import KEEP_VISIBLE_GPUS
from verlc_runtime.rollout import vllm_arguments
from verlc_runtime.rollout.vllm_arguments import engine_arguments

# On the CPU a cache block is 128 tokens, and the same prompts come back after each update.
LONG_PROMPTS = [verl_row(f"say {'a b c d e f g ' * 30}{last}") for last in "hij"]
JOB = ("model.path=./wide", "data.train=long.jsonl", "schedule.epochs=3", "sampling.temperature=0.8")
GAP = "rollout_corr/logprob_gap"
SMALL_BUCKETS = "import verlc_runtime.learner.sender as sender\nsender.BUCKET_ELEMENTS = 5000\n"
NO_TENSORS = """
import pickle, re
from verlc_runtime.cluster.actor_group import ActorGroup
dispatch = ActorGroup.dispatch
def watched(self, calls):
    results = dispatch(self, calls)
    if method := re.search(r"WeightSender[.]\\w+", repr(calls[0])):
        assert b"torch" not in pickle.dumps(results), method[0]
        open("calls", "a").write(method[0] + " ")
    return results
ActorGroup.dispatch = watched
"""
# vLLM starts between the making of the learner and that of the engine.
SAME_TORCH = """
import os, torch, torch._inductor.config
from verlc_runtime.workers import backend
def settings():
    found = {**torch._dynamo.config.get_config_copy(), **torch._inductor.config.get_config_copy()}
    found |= {name: value for name, value in os.environ.items() if name.startswith(("TORCH", "TRITON"))}
    found |= {"threads": torch.get_num_threads(), "products": torch.get_float32_matmul_precision()}
    return {**found, "type": torch.get_default_dtype(), "gradients": torch.is_grad_enabled()}
seen = []
def noting(function):
    return lambda *given: (seen.append(settings()), function(*given))[1]
def compare(*given):
    changed = [name for name in seen[0] | seen[1] if seen[0].get(name) != seen[1].get(name)]
    open("changed", "w").write(" ".join(changed))
    return engine(*given)
torch.set_float32_matmul_precision("high")
engine, backend.VllmEngine, backend.Replica = backend.VllmEngine, noting(compare), noting(backend.Replica)
"""
# As `auto` does on a GPU. Without the tests' worker, vLLM has no kernels.
WITHOUT_KERNELS = """
from verlc_runtime.cluster import ray_backend
resolve = ray_backend.resolve_placement
ray_backend.resolve_placement = lambda *given: resolve(*given).model_copy(update={"engine": "vllm"})
"""
KILLING_A_WORKER = """
import psutil
calls = []
def f(solution_str, **rest):
    calls.append(1)
    if len(calls) == 15:
        [p for p in psutil.Process().children(recursive=True) if p.name().startswith("VLLM::Worker")][-1].kill()
    return sum(map(ord, solution_str)) % 17
"""
WRONG_WEIGHTS = """
from verlc_runtime.learner.sender import WeightSender
bucket = WeightSender.bucket
def changed(self, index):
    weights = bucket(self, index)
    {change}
    return weights
WeightSender.bucket = changed
"""
# Ray deals out GPUs without touching them.
SEEN_GPUS = """
import os, ray
from verlc_runtime.cluster.actor_group import bundle, reserved, start_in
from verlc_runtime.cluster.actors import RankActor, ReplicaActor
from verlc_runtime.cluster.replicas import HIDE_OTHER_GPUS, ReplicaManager
ray.init(num_cpus=2, num_gpus=3, include_dashboard=False, _node_ip_address="127.0.0.1")
with reserved([bundle("cuda")]) as shared, reserved([bundle("cuda", 2)]) as own:
    ranks = start_in(shared, RankActor, "rank")
    where = ranks.run_first(RankActor.info)
    manager = ranks.view(RankActor.replicas)
    replicas = manager.run_first(ReplicaManager.acquire, "settings", [(where.node, where.gpus)])[0]
    replicas += start_in(own, ReplicaActor, "replica", HIDE_OTHER_GPUS).handles
    print(*ray.get([one.__ray_call__.remote(lambda _: os.environ["CUDA_VISIBLE_DEVICES"]) for one in replicas]))
"""
STALE = """
from verlc_runtime.learner.sender import WeightSender
bucket, first = WeightSender.bucket, {}
WeightSender.bucket = lambda self, n: first.setdefault(n, {name: one.clone() for name, one in bucket(self, n).items()})
"""


def save_wide(**changes):
    """vLLM's attention takes no head as small as the other tests'."""
    sizes = {"hidden_size": 64, "head_dim": 32, "initializer_range": 0.1, "tie_word_embeddings": True}
    save_tiny(Path("wide"), "qwen3", **sizes, **changes)
    write_jsonl("long.jsonl", LONG_PROMPTS)


@pytest.fixture(autouse=True)
def _wide_model(workspace):
    save_wide()


def with_prelude(prelude):
    """A reward file is the one piece of a user's code that runs in the training process."""
    Path("reward.py").write_text(prelude + Path("reward.py").read_text())


def assert_follows_the_learner(run):
    assert run.column("trajectories", "policy_version")[::9] == [0, 2, 4]
    assert max(run.metric(GAP)) < 1e-4 < 1e-3 < min(map(abs, run.metric("actor/ppo_kl")))
    assert "engine_mismatch" not in run.column("events", "event")


def test_log_probabilities_follow_each_update_through_buckets(island):
    with_prelude(SMALL_BUCKETS + SAME_TORCH)
    run = island.train(*JOB, *VLLM, "validation={data: [long.jsonl], samples_per_prompt: 2, every: 1}")
    assert_follows_the_learner(run)
    assert run.column("validations", "policy_version") == [0, 2, 4, 6]
    assert Path("changed").read_text() == ""


def test_replicas_beside_two_ranks_follow_each_adapter(island):
    with_prelude(NO_TENSORS)
    assert_follows_the_learner(island.train(*JOB, *VLLM, LORA, options=TWO))
    assert Path("calls").read_text().count("WeightSender.export") == 4
    assert island.is_left_empty()


def test_the_gpu_transports_speak_to_vllms_own_engines(island):
    done = island.python("-m", "tests.runtime.cluster.mock_cuda")
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_replicas_see_only_their_gpus_even_where_ray_is_told_to_hide_none(island):
    done = island.python("-c", SEEN_GPUS, CUDA_VISIBLE_DEVICES="4,5,6", **{KEEP_VISIBLE_GPUS: "1"})
    assert done.returncode == 0, done.stderr
    beside, own = done.stdout.splitlines()[-1].split()
    assert sorted([beside, *own.split(",")]) == ["4", "5", "6"]


@pytest.mark.slow
def test_experts_follow_each_update(island):
    save_tiny(Path("wide"), "qwen3_moe", **EXPERTS, initializer_range=0.1)
    with_prelude(NO_TENSORS)
    assert_follows_the_learner(island.train(*JOB, *VLLM, options=TWO))


@pytest.mark.slow
def test_replicas_with_their_own_devices_follow_each_adapter(island):
    with_prelude(NO_TENSORS)
    assert_follows_the_learner(island.train(*JOB, *VLLM, LORA, "placement.vllm.own_replicas=2", options=TWO))
    assert "WeightSender.broadcast" in Path("calls").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "change", "message"),
    [
        ((), 'del weights["model.norm.weight"]', "did not send 1 of vLLM's weights, such as `model.norm.weight`"),
        (
            (),
            'weights["model.norm.bias"] = weights["model.norm.weight"]',
            "ignored 1 of the learner's weights, such as `model.norm.bias`",
        ),
        (
            (),
            "from verlc_runtime.rollout.receiver import WeightLoader as W; W.load = lambda me, _: me._aliases.clear()",
            "did not reload 18 of its weights, such as `model.embed_tokens.weight`",
        ),
        (
            (LORA,),
            'weights = {name.replace("layers.1", "layers.7"): one for name, one in weights.items()}',
            "ignored 7 of the adapter's modules, such as `model.layers.7.mlp.down_proj`",
        ),
    ],
    ids=["missing", "ignored", "lost", "adapter"],
)
def test_weights_that_do_not_match_vllms_are_refused_before_the_run(island, job, change, message):
    with_prelude(WRONG_WEIGHTS.format(change=change))
    done = island.verlc("train", "recipe.yaml", *as_options([*JOB, *VLLM, *job]))
    assert (done.returncode, message in done.stderr, Path("runs").exists()) == (1, True, False), done.stderr


def test_an_adapter_on_a_vision_tower_is_refused_before_vllm_starts(workspace):
    save_vision_model(Path("vision"))
    write_picture_rows("pictures.parquet")
    job = ("model.path=./vision", "data.train=pictures.parquet", LORA, *VLLM)
    assert "which is outside the language model" in workspace.refusal(*job)


@pytest.mark.slow
def test_a_vision_model_trains_on_text_through_vllm(island, torchvision):
    save_vision_model(Path("vision"), "qwen3_vl", **WIDE, rope_parameters=WIDE_ROPE)
    run = island.train(*SETTLED, *VLLM, "model.path=./vision", "model.tokenizer=./vision", LORA)
    base = AutoModelForImageTextToText.from_pretrained("vision")
    assert gap_to_the_run(base, run) > 0.01 > 1e-4 > gap_to_the_run(PeftModel.from_pretrained(base, run.final), run)


@pytest.mark.slow
def test_the_ranks_go_on_alone_when_vllm_does_not_start(island):
    with_prelude(WITHOUT_KERNELS)
    done = island.verlc("train", "recipe.yaml", *TWO, *as_options(JOB))
    assert done.returncode == 0, done.stderr
    assert "built-in decoder, which is slower: vLLM cannot start with ./wide" in done.stderr
    assert island.is_left_empty()


@pytest.mark.slow
def test_replicas_beside_two_ranks_follow_every_weight_and_survive_a_kill(island):
    Path("kill.py").write_text(KILLING.format(calls=(15,), actor="ReplicaActor"))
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
def test_tensor_parallel_replicas_follow_each_update_and_survive_a_workers_death(island):
    save_tiny(Path("wide"), "qwen3", hidden_size=64, head_dim=32, initializer_range=0.1, num_key_value_heads=2)
    Path("kill.py").write_text(KILLING_A_WORKER)
    job = ("placement.vllm.tensor_parallel=2", "checkpoints.every=1", "reward.function=kill.py:f")
    run = island.train(*JOB, *VLLM, *job, options=TWO)
    assert_follows_the_learner(run)
    assert any("tensor-parallel worker" in event["details"].get("cause", "") for event in run.log("events"))
    assert island.is_left_empty()


def test_the_settings_reach_vllm_under_names_that_it_has(island):
    settings = ["placement={backend: fsdp, workers: 2, engine: vllm, device: cuda, precision: bfloat16}"]
    settings += ["placement.vllm={tensor_parallel: 2, memory_share: 0.3, options: {block_size: 32}}"]
    settings += ["schedule.prompts_per_iteration=200"]
    given = engine_arguments(load_recipe("recipe.yaml", settings), longest=99, adapter={"r": 12, "rank_pattern": {}})
    expected = {"tensor_parallel_size": 2, "gpu_memory_utilization": 0.3, "block_size": 32, "max_lora_rank": 16}
    expected |= {"enable_sleep_mode": True, "max_num_seqs": 1024, "max_cudagraph_capture_size": 1024}
    assert given.items() >= expected.items()
    done = island.python("-c", "import vllm; print(*vllm.EngineArgs.__dataclass_fields__)")
    assert given.keys() <= set(done.stdout.split())


def test_a_tokenizer_from_another_repository_keeps_its_own_commit(monkeypatch):
    monkeypatch.setattr(vllm_arguments, "cached_commit", lambda name, marker=None: f"commit of {name}")
    monkeypatch.setattr(vllm_arguments, "overrides_for_vllm", lambda model, longest: {})
    given = engine_arguments(load_recipe("recipe.yaml", ["model.path=a/model", "model.tokenizer=b/words"]), 99, None)
    assert (given["revision"], given["tokenizer_revision"]) == ("commit of a/model", "commit of b/words")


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
