"""Finding a job's model, and each setting's effect on memory."""

import json
from pathlib import Path

import pytest

from counting.shapes import write_model
from verlc.lint.job import load_job
from verlc.tools.plan.gpus import GIB, gpu_named
from verlc.tools.plan.planned_job import planned_upstream_job
from verlc.upstream.profiles import profile_ids

ACTOR, MODEL, ROLLOUT = (f"actor_rollout_ref.{name}" for name in ("actor", "model", "rollout"))
PPO = ["algorithm.adv_estimator=gae", "critic.model.path=model"]
WITH_KL = [f"{ACTOR}.use_kl_loss=True", "actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu=4"]
SEVEN_B = 7_615_616_512


@pytest.mark.parametrize("profile", profile_ids())
def test_the_overlay_names_real_keys(profile):
    layout = planned_upstream_job(load_job(None, profile=profile)).layout
    tables = [layout.cluster, layout.engine, *layout.workers.values(), *layout.passes.values()]
    absent = {
        key for table in tables for key in map(table.key, table.entries) if key and key not in layout.config.values
    }
    # These are read where they are set, or came with a later release.
    assert {key.rpartition(".")[2] for key in absent} <= {
        "ppo_infer_max_token_len_per_gpu",
        "model_dtype",
        "trainer_mode",
        "n_gpus_per_node",
    }


def test_the_states_of_full_training_are_sharded(phases):
    update = phases("run.sh")["actor update"]
    assert update["optimizer"] == pytest.approx(8 * SEVEN_B / 8, rel=1e-3)
    assert phases("run.sh", "--gpus", 16)["actor update"]["optimizer"] == pytest.approx(8 * SEVEN_B / 16, rel=1e-3)
    assert list(phases("run.sh", "--", *PPO, *WITH_KL))[2:] == [
        "old log-probs",
        "reference",
        "values",
        "critic update",
        "actor update",
    ]


@pytest.mark.parametrize(
    ("input", "setting", "phase", "part", "ratio"),
    [
        ("run.sh", f"{ACTOR}.fsdp_config.optimizer_offload=True", "sampling", "optimizer", (0, 0)),
        ("run.sh", f"{ACTOR}.fsdp_config.optimizer_offload=True", "actor update", "optimizer", (1, 1)),
        ("run.sh", f"{ACTOR}.fsdp_config.param_offload=True", "sampling", "weights", (0.66, 0.67)),
        ("run.sh", f"{ACTOR}.fsdp_config.fsdp_size=4", "actor update", "optimizer", (2, 2)),
        ("run.sh", f"{ACTOR}.fsdp_config.model_dtype=bf16", "actor update", "optimizer", (0.5, 0.5)),
        ("run.sh", f"{ACTOR}.fsdp_config.offload_policy=True", "actor update", "optimizer", (1, 1)),
        (
            "run.sh",
            f"{ACTOR}.fsdp_config.offload_policy=True {ACTOR}.strategy=fsdp2",
            "actor update",
            "optimizer",
            (0, 0),
        ),
        (
            "run.sh",
            f"{ACTOR}.fsdp_config.reshard_after_forward=False {ACTOR}.strategy=fsdp2",
            "actor update",
            "weights",
            (2, 4),
        ),
        (
            "run.sh",
            f"{ACTOR}.fsdp_config.use_torch_compile=False",
            "old log-probs",
            "logits",
            (3, 3),
        ),
        (
            "run.sh",
            f"{ACTOR}.fsdp_config.use_torch_compile=False {ACTOR}.fsdp_config.entropy_from_logits_with_chunking=True",
            "old log-probs",
            "logits",
            (1.125, 1.125),
        ),
        ("run.sh", f"{ROLLOUT}.temperature=1", "old log-probs", "logits", (0.5, 0.5)),
        ("run.sh", f"{ACTOR}.calculate_entropy=True", "actor update", "logits", (1.5, 1.5)),
        ("run.sh", f"{ROLLOUT}.quantization=fp8", "sampling", "weights", (0.66, 0.67)),
        ("run.sh", f"{ACTOR}.ppo_micro_batch_size_per_gpu=16", "actor update", "logits", (2, 2)),
        ("run.sh", f"{ACTOR}.entropy_coeff=0.01", "actor update", "logits", (1.5, 1.5)),
        ("run.sh", f"{MODEL}.enable_gradient_checkpointing=False", "actor update", "activations", (20, 40)),
        ("run.sh", f"{MODEL}.enable_activation_offload=True", "actor update", "activations", (0, 0.1)),
        ("run.sh", f"{MODEL}.use_fused_kernels=True", "old log-probs", "logits", (0, 0.1)),
        ("run.sh", f"{MODEL}.lora_rank=32", "actor update", "optimizer", (0.01, 0.011)),
        ("run.sh", f"+{MODEL}.override_config.num_hidden_layers=14", "actor update", "optimizer", (0.5, 0.6)),
        ("run.sh", f"{ROLLOUT}.gpu_memory_utilization=0.7", "sampling", "kv_cache", (1.4, 1.6)),
        ("run.sh", f"{ROLLOUT}.tensor_model_parallel_size=1", "sampling", "weights", (1.6, 1.7)),
        ("run.sh", f"{ROLLOUT}.free_cache_engine=False", "actor update", "total", (2, 3)),
        ("run.sh", " ".join(PPO), "actor update", "optimizer", (1.9, 2)),
        ("easy.yaml", "worker.actor.offload.offload_optimizer=true", "sampling", "optimizer", (0, 0)),
        ("easy.yaml", "algorithm.disable_kl=true", "actor update", "weights", (0.7, 0.8)),
        ("easy.yaml", "worker.actor.optim.strategy=adamw_bf16", "actor update", "optimizer", (0.75, 0.75)),
        ("recipe.yaml", "kl.in_loss.coef=1 kl.in_loss.estimator=k3", "actor update", "weights", (1.2, 1.8)),
        ("recipe.yaml", "placement.backend=fsdp placement.workers=4", "actor update", "optimizer", (0.25, 0.25)),
        ("recipe.yaml", "placement.backend=fsdp placement.offload=true", "actor update", "optimizer", (0, 0)),
        ("recipe.yaml", "placement.generation_batch=32", "sampling", "kv_cache", (0.5, 0.52)),
        ("recipe.yaml", "placement.gpu_kernels=false", "actor update", "kv_cache", (0, 0)),
        ("recipe.yaml", "placement.engine=vllm placement.vllm.memory_share=0.5", "sampling", "kv_cache", (5, 10)),
    ],
)
def test_a_setting_has_its_effect(phases, input, setting, phase, part, ratio):
    words = [f"--set={each}" for each in setting.split()] if input == "recipe.yaml" else ["--", *setting.split()]
    sizes = ["engine=embedded", "generation_batch=64", "offload=false", "reshard=true"] * (input == "recipe.yaml")
    fixed = ["--gpu", "h100-80g", *(f"--set=placement.{size}" for size in sizes)]
    if input == "run.sh":
        fixed += ["--", f"{ROLLOUT}.temperature=0.7"]
        words = words[1:]
    before, after = (phases(input, *fixed, *more)[phase][part] for more in ([], words))
    assert ratio[0] <= round(after / before, 4) <= ratio[1]


def test_experts_weigh_in_full_and_act_in_part(plan, phases):
    words = [
        "run.sh",
        "--model-config",
        write_model("qwen3-30b-a3b", "moe"),
        "--",
        f"{MODEL}.enable_gradient_checkpointing=False",
    ]
    assert plan(*words)["model"]["experts"] == 128
    dense, sparse = phases(*words[:1], *words[3:])["actor update"], phases(*words)["actor update"]
    assert sparse["optimizer"] > 3.9 * dense["optimizer"]
    assert sparse["activations"] < 1.5 * dense["activations"]


def test_the_verdict(plan):
    assert plan("run.sh")["fits"] is None
    assert plan("run.sh", "--gpu", "h100-80g")["fits"] is True
    assert plan("run.sh", "--gpu", "h100-80g", "--gpus", 1)["fits"] is False
    starved = plan("run.sh", "--gpu", "h100-80g", "--", f"{ROLLOUT}.gpu_memory_utilization=0.05")
    assert (starved["fits"], "cannot hold" in starved["memory_notes"][0]) == (False, True)
    assert gpu_named(" H200 ").name == "h200-141g"
    assert gpu_named("48GB").bytes == 48 * GIB


def test_a_job_that_fits_only_with_shorter_sequences_is_not_called_too_large(plan, verlc):
    def words(size, *options):
        return ["run.sh", "--gpu", "h100-80g", *options, "--", f"{ACTOR}.ppo_micro_batch_size_per_gpu={size}", *wide]

    wide = ["data.max_response_length=15360", f"{ROLLOUT}.log_prob_micro_batch_size_per_gpu=1"]
    found = plan(*words(16))
    mean = found["fits_up_to_mean_tokens"]
    assert found["fits"] is None
    assert [plan(*words(16, "--mean-tokens", each))["fits"] for each in (mean, mean + 1)] == [True, False]
    assert f"average at most {mean:,} tokens" in verlc("plan", *words(16)).stdout
    padded = plan(*words(16), f"{MODEL}.use_remove_padding=False")
    assert (padded["fits"], padded["fits_up_to_mean_tokens"]) == (False, None)


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        ("Qwen/Qwen2.5-0.5B-Instruct", 0.49),
        ("/models/Qwen2.5-14B", 14.77),
        ("Qwen/Qwen2.5-72B", 72.71),
        ("Qwen/Qwen3-4B", 4.02),
        ("Qwen/Qwen3-32B", 32.76),
        ("Qwen/Qwen3-30B-A3B", 30.53),
        ("Qwen/Qwen3-235B-A22B", 235.09),
        ("meta-llama/Llama-3.1-8B", 8.03),
    ],
)
def test_a_well_known_model_is_sized_by_its_name(plan, name, billions):
    found = plan("run.sh", "--", f"{MODEL}.path={name}")
    assert found["model"]["parameters"] / 1e9 == pytest.approx(billions, abs=0.01)
    assert "come from its name" in found["memory_notes"][0]


def test_a_mean_length_shrinks_only_micro_batches_that_go_by_unpadded_sequences(plan):
    def tokens(*words):
        return plan("run.sh", "--mean-tokens", 512, *words)["step"]["actor"]["micro_batch_tokens"]

    assert tokens() == tokens("--gpus", 4) == 8 * 512
    assert tokens("--", f"{MODEL}.use_remove_padding=False") == 8 * 2048
    assert tokens("--", f"{ACTOR}.ppo_micro_batch_size_per_gpu=1") == 2048
    assert tokens("--", f"{ACTOR}.use_dynamic_bsz=True", f"{ACTOR}.ppo_max_token_len_per_gpu=9000") == 9000
    assert plan("run.sh", "--mean-tokens", 512)["memory"]["peak"] < plan("run.sh")["memory"]["peak"]
    assert "for upstream jobs" in plan("recipe.yaml", "--mean-tokens", 512, status=2)["error"]["message"]


def test_a_hub_models_config_comes_from_the_cache(plan):
    words = ["run.sh", "--gpu", "h100-80g", "--", f"{MODEL}.path=org/name"]
    missing = plan(*words)
    assert (missing["memory"], missing["fits"]) == (None, None)
    assert "--model-config" in missing["memory_notes"][0]
    repository = Path("hub-home/hub/models--org--name")
    write_model("tiny", repository / "snapshots" / "aaa")
    write_model("qwen2.5-7b", repository / "snapshots" / "bbb")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("bbb")
    assert plan(*words)["memory"] == plan(*words[:3])["memory"]


def test_the_model_is_found_where_lint_finds_it(plan):
    repository = Path("own-cache/hub/models--org--name").absolute()
    write_model("qwen2.5-7b", repository / "snapshots" / "aaa")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("aaa")
    script = Path("run.sh").read_text()
    for line, model in [(f"export HF_HOME={repository.parents[1]}", "org/name"), (f"cd {repository}", "snapshots/aaa")]:
        Path("run.sh").write_text(script.replace("python3", f"{line}\npython3"))
        found = plan("run.sh", "--", f"{MODEL}.path={model}", f"{ROLLOUT}.tensor_model_parallel_size=8")
        assert "28 attention heads" in found["notes"][-1]
        assert found["model"]["parameters"] == pytest.approx(SEVEN_B, rel=1e-3)


@pytest.mark.parametrize(
    "words",
    [
        ["recipe.yaml", "--set", "model.lora={rank: 8, alpha: 8, adapter: ./saved}"],
        ["run.sh", "--", f"{MODEL}.lora_rank=8", f"{MODEL}.lora_adapter_path=./saved"],
    ],
)
def test_a_saved_adapter_gives_the_rank_and_the_targets(plan, words):
    def planned(config):
        Path("saved/adapter_config.json").write_text(config)
        found = plan(*words)
        return found["model"], any("the job's own rank" in note for note in found["notes"])

    Path("saved").mkdir()
    model, is_noted = planned(json.dumps({"r": 64, "lora_alpha": 16, "target_modules": ["q_proj"]}))
    assert (model["lora_rank"], model["trained_parameters"], is_noted) == (64, 28 * 64 * 2 * 3584, False)
    for damaged in ("{", '{"r": "many"}'):
        model, is_noted = planned(damaged)
        assert (model["lora_rank"], is_noted) == (8, True)


def test_a_note_says_that_short_responses_to_a_shared_prompt_take_more(plan):
    def is_noted(*words):
        return any("far below their limit" in note for note in plan(*words)["memory_notes"])

    assert is_noted("recipe.yaml")
    assert not is_noted("recipe.yaml", "--set", "sampling.samples_per_prompt=1")
    assert not is_noted("run.sh")


def test_a_critic_has_its_own_shape(phases):
    small = phases("run.sh", "--", *PPO, f"critic.model.path={write_model('qwen2.5-0.5b', 'small')}")
    assert small["values"]["optimizer"] == pytest.approx(SEVEN_B + 494_000_000, rel=0.01)


@pytest.mark.parametrize(
    ("override", "note"),
    [
        ("model_engine=torchtitan", "`torchtitan` strategy"),
        (f"{ACTOR}.ppo_micro_batch_size_per_gpu=null", "ppo_micro_batch_size_per_gpu"),
        (f"{MODEL}.path=broken", "not valid JSON"),
    ],
)
def test_where_there_is_no_estimate_the_counts_remain(plan, override, note):
    Path("broken").mkdir()
    Path("broken/config.json").write_text("{")
    found = plan("run.sh", "--", override)
    assert (found["memory"], found["actor_updates"], note in found["memory_notes"][-1]) == (None, 16, True)
