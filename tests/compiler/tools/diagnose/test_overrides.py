from pathlib import Path

import pytest

from tests.compiler.tools.diagnose.failures import FAILURES
from tests.compiler.tools.diagnose.logs import DYNAMIC, EASYR1_JOB, TIMEOUT, VERL_JOB, printed_config, trace
from verlc.lint.job import load_job
from verlc.tools.diagnose import diagnosis
from verlc.tools.diagnose.scan import scan
from verlc.tools.diagnose.settings import KnownSettings
from verlc.tools.diagnose.signatures import signatures
from verlc.tools.diagnose.stream import Window
from verlc.upstream.profiles import load_profile, profile_ids

ACTOR, ROLLOUT = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"
UPDATE = FAILURES["gpu-memory-actor-update"]
BUDGET = f"{ACTOR}.ppo_max_token_len_per_gpu"
NEWEST, OLD, EASYR1 = "verl-0.9.0", "verl-0.5.0", "easyr1-b44b311"

# Signature, release, the job's own words, and the overrides that must come first.
CASES = [
    ("gpu-memory-actor-update", NEWEST, [], [f"{ACTOR}.ppo_micro_batch_size_per_gpu=4"]),
    (
        "gpu-memory-actor-update",
        NEWEST,
        [f"{ACTOR}.ppo_micro_batch_size_per_gpu=9"],
        [f"{ACTOR}.ppo_micro_batch_size_per_gpu=3"],
    ),
    ("gpu-memory-actor-update", NEWEST, DYNAMIC, [f"{BUDGET}=8192"]),
    ("gpu-memory-actor-update", NEWEST, [*DYNAMIC, f"{BUDGET}=4096"], [f"{BUDGET}=3072"]),
    (
        "gpu-memory-actor-update",
        NEWEST,
        [*DYNAMIC, f"{BUDGET}=3072"],
        [
            "actor_rollout_ref.model.enable_activation_offload=true",
            f"{ACTOR}.ulysses_sequence_parallel_size=2",
            f"{BUDGET}=1536",
        ],
    ),
    ("gpu-memory-actor-update", EASYR1, [], ["worker.actor.micro_batch_size_per_device_for_update=2"]),
    (
        "gpu-memory-log-prob",
        NEWEST,
        [],
        [
            f"{ROLLOUT}.log_prob_micro_batch_size_per_gpu=8",
            f"{ACTOR}.fsdp_config.entropy_from_logits_with_chunking=true",
        ],
    ),
    ("gpu-memory-ref-log-prob", OLD, DYNAMIC, ["actor_rollout_ref.ref.log_prob_max_token_len_per_gpu=8192"]),
    ("gpu-memory-critic", NEWEST, [], ["++critic.ppo_infer_max_token_len_per_gpu=16384"]),
    ("gpu-memory-critic", OLD, ["critic.ppo_micro_batch_size_per_gpu=4"], ["critic.ppo_micro_batch_size_per_gpu=2"]),
    (
        "gpu-memory-wake-up",
        NEWEST,
        [f"{ACTOR}.fsdp_config.optimizer_offload=true"],
        [f"{ACTOR}.fsdp_config.param_offload=true", f"{ROLLOUT}.gpu_memory_utilization=0.4"],
    ),
    ("gpu-memory-wake-up", NEWEST, ["model_engine=megatron"], [f"{ACTOR}.megatron.optimizer_offload=true"]),
    ("gpu-memory-optimizer", NEWEST, [f"{ACTOR}.strategy=fsdp2"], [f"{ACTOR}.fsdp_config.offload_policy=true"]),
    (
        "gpu-memory-save",
        NEWEST,
        [f"{ACTOR}.checkpoint.save_contents=[model,hf_model]"],
        [f"{ACTOR}.checkpoint.save_contents=[model]"],
    ),
    ("vllm-kv-cache-too-small", NEWEST, [], [f"{ROLLOUT}.max_model_len=3072"]),
    ("vllm-kv-cache-too-small", "verl-0.7.0", [], [f"{ROLLOUT}.gpu_memory_utilization=0.6"]),
    ("vllm-share-not-free", NEWEST, [], [f"{ROLLOUT}.gpu_memory_utilization=0.35"]),
    ("vllm-batched-tokens", OLD, [], [f"{ROLLOUT}.max_num_batched_tokens=9000"]),
    ("vllm-attention-heads", EASYR1, [], ["worker.rollout.tensor_parallel_size=1"]),
    ("context-too-long", OLD, [], ["data.max_response_length=1024"]),
    ("weight-bucket", NEWEST, [], [f"{ROLLOUT}.checkpoint_engine.update_weights_bucket_megabytes=2560"]),
    ("ray-too-few-gpus", NEWEST, ["trainer.nnodes=2"], ["trainer.nnodes=1", "trainer.n_gpus_per_node=4"]),
    ("ray-worker-registration", OLD, [], ["ray_init.num_cpus=32"]),
    ("ray-worker-registration", NEWEST, [], ["ray_kwargs.ray_init.num_cpus=32"]),
    ("ray-cpus-on-cluster", OLD, ["ray_init.num_cpus=8"], ["ray_init.num_cpus=null"]),
    ("nccl-timeout", "verl-0.6.1", [], ["actor_rollout_ref.nccl_timeout=1200"]),
    (
        "image-tokens",
        EASYR1,
        ["worker.rollout.max_num_batched_tokens=3072"],
        ["data.max_prompt_length=1792", "worker.rollout.max_num_batched_tokens=3840", "data.max_pixels=2097152"],
    ),
    ("prompt-too-long", OLD, [], ["data.filter_overlong_prompts=true", "data.max_prompt_length=1536"]),
    ("token-budget", NEWEST, [*DYNAMIC, f"{BUDGET}=2000"], [f"{BUDGET}=3072"]),
    ("dataset-empty", NEWEST, [], ["data.train_batch_size=512"]),
    ("filtering-starved", EASYR1, [], ["trainer.max_try_make_batch=40"]),
    ("filtering-empty", EASYR1, ["algorithm.online_filtering=true"], ["algorithm.online_filtering=false"]),
    ("scorer-missing", NEWEST, ["custom_reward_function.path=/r.py"], ["reward.custom_reward_function.path=/r.py"]),
    ("wandb-login", NEWEST, ["trainer.logger=[wandb,tensorboard]"], ["trainer.logger=[tensorboard]"]),
    ("swanlab-login", EASYR1, ["trainer.logger=[swanlab]"], ["trainer.logger=[console]"]),
    ("resume-other-model", NEWEST, [], ["trainer.resume_mode=disable"]),
    (
        "resume-path",
        EASYR1,
        ["trainer.load_checkpoint_path=/c/global_step_5/actor"],
        ["trainer.load_checkpoint_path=/c/global_step_5"],
    ),
    (
        "parallel-size",
        OLD,
        ["trainer.n_gpus_per_node=6", f"{ROLLOUT}.tensor_model_parallel_size=4"],
        [f"{ROLLOUT}.tensor_model_parallel_size=3"],
    ),
    (
        "batch-size",
        OLD,
        ["data.train_batch_size=25", f"{ACTOR}.ppo_mini_batch_size=12"],
        ["data.train_batch_size=24", f"{ACTOR}.ppo_micro_batch_size_per_gpu=6"],
    ),
]


def job_for(profile):
    return VERL_JOB if profile.startswith("verl") else EASYR1_JOB


def words(report):
    return [override["word"] for override in report["findings"][0]["overrides"]]


@pytest.mark.parametrize(("name", "profile", "own", "expected"), CASES)
def test_values_are_worked_out_from_the_users(diagnose, name, profile, own, expected):
    report = diagnose(FAILURES[name], options=["--profile", profile, "--", *job_for(profile), *own])
    assert words(report)[: len(expected)] == expected


@pytest.mark.parametrize("profile", profile_ids())
def test_every_override_is_accepted_by_its_release_and_changes_the_job(profile):
    offered = 0
    for job in [job_for(profile), *([[*VERL_JOB, *DYNAMIC]] if profile.startswith("verl") else [])]:
        before = load_job(None, job, profile=profile).only_config()
        evidence = KnownSettings("input", {before.profile: before.values})
        for signature in (each for each in signatures() if each.overrides):
            log = FAILURES[signature.id].encode()
            (finding,) = diagnosis.diagnose("log", scan([Window(log, 0, len(log))]), evidence).findings
            after = load_job(None, [*job, *(each.word for each in finding.overrides)], profile=profile)
            assert not after.load_errors, signature.id
            for each in finding.overrides:
                assert before.get(each.key) != each.value == after.only_config().get(each.key)
                is_field = each.word.startswith("+") and each.key.rpartition(".")[2] in str(
                    load_profile(profile).facts("dataclasses")
                )
                assert each.key in before.values or is_field
                offered += 1
    assert offered > 30


def test_a_key_that_the_release_never_reads_is_not_offered(diagnose):
    assert words(diagnose(TIMEOUT, options=["--profile", NEWEST, "--", *VERL_JOB])) == []


@pytest.mark.parametrize("profile", profile_ids())
def test_the_printed_config_gives_the_release_and_the_values(diagnose, profile):
    lines = printed_config(profile, job_for(profile)).splitlines()
    lines.insert(20, "(WorkerDict pid=9)  'another': 'process'}")
    report = diagnose(*lines, UPDATE)
    (read_as,) = report["settings"]["profiles"]
    assert report["settings"]["from"] == "printed-config"
    # EasyR1's two releases have the same keys.
    assert read_as == profile or profile.startswith("easyr1")
    assert words(report)[0].endswith("per_gpu=4" if profile.startswith("verl") else "for_update=2")


@pytest.mark.parametrize(
    ("echo", "origin"),
    [
        (f"+ ray job submit -- python3 -m verl.trainer.main_ppo {' '.join(VERL_JOB)} 'data.prompt_key=a'", "command"),
        (f"Error executing job with overrides: {VERL_JOB!r}", "overrides"),
    ],
)
def test_echoed_overrides_are_used(diagnose, echo, origin):
    report = diagnose(echo, UPDATE)
    assert (report["settings"]["from"], words(report)[0]) == (origin, f"{ACTOR}.ppo_micro_batch_size_per_gpu=4")


def test_an_unsure_release_gets_only_what_suits_all(diagnose):
    log = [f"Error executing job with overrides: {VERL_JOB!r}", FAILURES["ray-worker-registration"]]
    assert words(diagnose(*log)) == []
    assert words(diagnose(*log, options=["--profile", OLD])) == ["ray_init.num_cpus=32"]


def test_the_tracebacks_files_narrow_the_release(diagnose):
    failure = trace("RuntimeError: CUDA out of memory", "verl/workers/fsdp_workers.py:update_actor")
    profiles = diagnose(f"Error executing job with overrides: {VERL_JOB!r}", failure)["settings"]["profiles"]
    assert OLD in profiles
    assert NEWEST not in profiles


def test_defaults_are_not_assumed_behind_a_file_that_is_out_of_sight(diagnose):
    command = "+ python3 -m verl.trainer.main config=examples/config.yaml worker.rollout.gpu_memory_utilization=0.8"
    assert words(diagnose(command, FAILURES["gpu-memory-wake-up"])) == ["worker.rollout.gpu_memory_utilization=0.7"]


def test_a_script_outranks_the_log_and_takes_the_job_options(diagnose):
    launch = f"python3 -m verl.trainer.main_ppo {' '.join(VERL_JOB)} {ACTOR}.ppo_micro_batch_size_per_gpu"
    Path("run.sh").write_text(f"{launch}=2\n{launch}=$MICRO\n")
    log, options = [printed_config(NEWEST, VERL_JOB), UPDATE], ["--config", "run.sh", "--launch", "2"]
    assert words(diagnose(*log, options=[*options, "--env", "MICRO=32"]))[0].endswith("per_gpu=16")
    assert not any("micro_batch" in word or "ulysses" in word for word in words(diagnose(*log, options=options)))


def test_a_script_with_several_launches_needs_a_choice(verlc):
    Path("run.sh").write_text("python3 -m verl.trainer.main_ppo data.seed=1\npython3 -m verl.trainer.main_ppo\n")
    result = verlc("diagnose", "run.sh", "--config", "run.sh")
    assert result.exit_code == 2
    assert "--launch" in result.stderr
