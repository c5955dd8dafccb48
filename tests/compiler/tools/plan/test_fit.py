"""`--fit`: its overrides fit, lint clean, and leave what is learned alone."""

import json
from pathlib import Path

import pytest
import yaml

from counting.shapes import write_model
from tests.compiler.tools.plan.releases import RELEASES

ACTOR = "actor_rollout_ref.actor"
MICRO = f"{ACTOR}.ppo_micro_batch_size_per_gpu"
# verl 0.7.1's default is too small for this model's embedding.
BUCKET = "actor_rollout_ref.rollout.checkpoint_engine.update_weights_bucket_megabytes=4096"
PPO = ["algorithm.adv_estimator=gae", "critic.model.path=model"]


@pytest.fixture
def fitted(plan, verlc):
    """The overrides of a fit, checked with `plan`, `import` and `lint`."""

    def learned(input, profile, words):
        assert (
            verlc("import", input, "--profile", profile, "--overwrite", "--out", "o.yaml", "--", *words).exit_code == 0
        )
        return {name: part for name, part in yaml.safe_load(Path("o.yaml").read_text()).items() if name != "placement"}

    def findings(input, profile, words):
        report = json.loads(verlc("lint", input, "--profile", profile, "--json", "--", *words).stdout)
        return {(found["severity"], found["code"]) for found in report["diagnostics"] if found["severity"] != "info"}

    def run(input, profile, gpu, gpus, *own):
        job = [input, "--profile", profile, "--gpu", gpu]
        found = plan(*job, "--gpus", gpus, "--fit", "--", *own)
        words = [*own, *found["fit"]["overrides"]]
        again = plan(*job, "--", *words)
        assert (again["fits"], again["gpus"], again["memory"]) == (True, gpus, found["memory"])
        assert learned(input, profile, words) == learned(input, profile, own)
        assert findings(input, profile, words) <= {each for each in findings(input, profile, own) if each[0] != "error"}
        return dict(word.lstrip("+").split("=") for word in found["fit"]["overrides"])

    return run


@pytest.mark.parametrize("profile", RELEASES)
def test_every_release_can_be_fitted(plan, fitted, profile):
    input = "run.sh" if profile.startswith("verl") else "easy.yaml"
    # The oldest release reads only Parquet.
    own = ["data.train_files=far.parquet", "data.val_files=far.parquet", "data.max_prompt_length=1024"]
    own += [f"{'worker' if input == 'easy.yaml' else 'actor_rollout_ref'}.rollout.gpu_memory_utilization=0.8"]
    own += [BUCKET] * (profile == "verl-0.7.1")
    assert plan(input, "--profile", profile, "--gpu", "a100-40g", "--", *own)["fits"] is False
    assert fitted(input, profile, "a100-40g", 8, *own)


def test_a_job_that_fits_is_left_as_it_is(fitted):
    assert fitted("run.sh", "verl-0.9.0", "h100-80g", 8) == {}


def test_no_override_is_needless(plan, fitted):
    overrides = fitted("run.sh", "verl-0.9.0", "a100-40g", 8, *PPO)
    # Without this one, verl does not start.
    assert overrides.pop("critic.ppo_micro_batch_size_per_gpu") == "1"
    assert len(overrides) > 2
    for left_out in overrides:
        words = [f"++{key}={value}" for key, value in overrides.items() if key != left_out]
        assert plan("run.sh", "--profile", "verl-0.9.0", "--gpu", "a100-40g", "--", *PPO, *words)["fits"] is not True


def test_faults_of_placement_are_fixed(fitted):
    write_model("qwen2.5-0.5b")
    overrides = fitted("run.sh", "verl-0.9.0", "h100-80g", 1, f"{MICRO}=null")
    assert overrides["actor_rollout_ref.rollout.tensor_model_parallel_size"] == "1"
    assert 256 % int(overrides[MICRO]) == 0
    assert fitted("run.sh", "verl-0.9.0", "h100-80g", 16)["trainer.nnodes"] == "2"


@pytest.mark.parametrize(
    ("input", "profile", "own", "is_fixed"),
    [
        ("run.sh", "verl-0.9.0", [], False),
        ("run.sh", "verl-0.7.1", [BUCKET], True),
        ("run.sh", "verl-0.7.1", ["trainer.use_legacy_worker_impl=disable"], False),
        ("run.sh", "verl-0.7.1", [BUCKET, f"{ACTOR}.loss_agg_mode=seq-mean-token-mean"], False),
        ("run.sh", "verl-0.9.0", [f"{ACTOR}.policy_loss.loss_mode=kl_cov"], True),
        ("easy.yaml", "easyr1", [], False),
        ("easy.yaml", "easyr1", ["worker.actor.loss_avg_mode=seq"], True),
    ],
)
def test_micro_batches_that_change_what_is_learned_stay(plan, input, profile, own, is_fixed):
    size = MICRO if input == "run.sh" else "worker.actor.micro_batch_size_per_device_for_update"
    words = [input, "--profile", profile, "--gpu", "a100-40g"]
    before = plan(*words, "--", *own, f"{size}=32")
    after = plan(*words, "--fit", "--", *own, f"{size}=32", status=int(is_fixed))
    assert (after["step"]["actor"] == before["step"]["actor"], bool(after["fit"]["left_alone"])) == (is_fixed, is_fixed)


def test_a_long_context_is_split_over_gpus(fitted):
    own = [
        "data.max_response_length=130000",
        f"{ACTOR}.use_dynamic_bsz=True",
        f"{ACTOR}.ppo_max_token_len_per_gpu=132000",
    ]
    Path("model/config.json").write_text(Path("model/config.json").read_text().replace("32768", "262144"))
    assert int(fitted("run.sh", "verl-0.9.0", "a100-40g", 8, *own)[f"{ACTOR}.ulysses_sequence_parallel_size"]) > 1


@pytest.mark.parametrize(
    ("model", "gpus", "changed"),
    [
        ("qwen2.5-7b", 8, "recompute_granularity"),
        pytest.param("qwen3-30b-a3b", 16, "expert_model_parallel_size", marks=pytest.mark.slow),
    ],
)
def test_megatron_is_fitted(fitted, model, gpus, changed):
    write_model(model)
    overrides = fitted(
        "run.sh", "verl-0.9.0", "h100-80g", gpus, "model_engine=megatron", "data.max_response_length=8192"
    )
    assert f" {changed} " in " ".join(["", *(key.rpartition(".")[2] for key in overrides), ""])


def test_a_script_with_arguments_of_its_own(plan):
    usual = plan("run.sh", "--gpu", "a100-40g", "--fit")["fit"]
    Path("run.sh").write_text(Path("run.sh").read_text().replace("name=vllm", "name=${1:-vllm}").replace(' "$@"', ""))
    assert plan("run.sh", "--gpu", "a100-40g", "--fit")["fit"] == usual


def test_a_recipe_is_fitted_by_its_placement(plan):
    lora = ["recipe.yaml", "--set", "model.lora={rank: 32, alpha: 32}", "--gpu", "l4-24g"]
    assert plan(*lora, "--fit")["fit"]["overrides"] == []
    lora += ["--set", "placement={micro_batch_tokens: 65536, offload: false, vllm: {offload_learner: false}}"]
    assert plan(*lora)["fits"] is False
    overrides = plan(*lora, "--fit")["fit"]["overrides"]
    assert overrides == ["placement.micro_batch_tokens=null", "placement.vllm.offload_learner=null"]
    assert plan(*lora, *(f"--set={word}" for word in overrides))["fits"] is True
    overrides = plan("recipe.yaml", "--gpu", "h100-80g", "--gpus", 8, "--fit")["fit"]["overrides"]
    assert overrides[:2] == ["placement.backend=fsdp", "placement.workers=8"]


@pytest.mark.parametrize(
    ("words", "obstacle"),
    [
        pytest.param(["--gpu", "l4-24g", "--gpus", 1], "more or larger GPUs", marks=pytest.mark.slow),
        (["--gpu", "h100-80g", "--", "actor_rollout_ref.rollout.name=vlm"], "would still stop"),
        (["--gpu", "h100-80g", "--", "actor_rollout_ref.model.path=org/name"], "--model-config"),
        (["--gpu", "h100-80g", "--", "model_engine=torchtitan"], "torchtitan"),
    ],
)
def test_when_nothing_fits_it_says_why(plan, verlc, words, obstacle):
    fit = plan("run.sh", "--fit", *words, status=1)["fit"]
    assert (fit["found"], obstacle in fit["obstacle"]) == (False, True)
    assert obstacle in verlc("plan", "run.sh", "--fit", *words).stdout


def test_a_job_that_upstream_stops_on_is_not_said_to_fit(plan, verlc):
    sound = ["run.sh", "--gpu", "h200", "--"]
    broken = [*sound, "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=7"]
    assert (plan(*sound)["fits"], plan(*broken)["fits"]) == (True, None)
    assert "has room, but upstream would stop" in verlc("plan", *broken).stdout
