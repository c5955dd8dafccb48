"""What each rule says, on a config that fails and on its fixed twin."""

import re
from dataclasses import replace

import pytest

from tests.compiler.lint.jobs import (
    CRITIC,
    EASYR1,
    GRPO,
    KL,
    TEACHER,
    TEACHERS,
    VERL,
    config_of,
    findings,
    spelt_out,
    words_of,
)
from verlc.frontend.launch import Environment
from verlc.lint.checks import check
from verlc.lint.job import load_job

MEGATRON = "model_engine=megatron"
TOP_K = f"{TEACHER} distillation.distillation_loss.loss_mode=forward_kl_topk"
REWARD_KL = "algorithm.use_kl_in_reward=true Ref.log_prob_micro_batch_size_per_gpu=4"
GAE = "algorithm.adv_estimator=gae"
UPDATE = "micro_batch_size_per_device_for_update"
EXPERIENCE = "micro_batch_size_per_device_for_experience"

# The code, the words that both twins share, the faulty word, and what fixes it.
VERL_CASES = [
    ("unknown-field", "", "+A.policy_loss.tau_pos=1", "A.tau_pos=1"),
    ("unknown-field", "", "+M.mtp.depth=1", "+M.override_config.depth=1"),
    ("unknown-field", KL, "+Ref.stray=1", "+Ref.clip_ratio=0.1"),
    ("unknown-field", "", "+R.disaggregation.stray=1", "+R.disaggregation.mooncake_protocol=tcp"),
    ("unknown-field", "", "+skip.rollout.stray=1", "skip.rollout.enable=yes"),
    ("bad-target", "", "A.optim._target_=verl.workers.config.FSDPOptimiserConfig", "A.optim._target_=my.Optim"),
    ("bad-target", "", "A._target_=verl.workers.config.McoreActorConfig", MEGATRON),
    ("bad-target", "", "~R._target_", "~R.val_kwargs._target_"),
    ("missing-value", "", "R.name=???", "R.name=sglang"),
    ("missing-value", "", "~trainer.nnodes", "~A.clip_ratio"),
    ("missing-value", "", "A.ppo_micro_batch_size_per_gpu=null", "A.use_dynamic_bsz=true"),
    ("missing-value", "", "A.use_kl_loss=true", KL),
    ("missing-value", "", "critic.enable=true", CRITIC),
    ("missing-value", TEACHER, "T.teacher_model.model_path=null", ""),
    ("missing-value", TEACHERS, "~T.code.inference.name", "T.code.inference.name=sglang"),
    ("wrong-type", "", "A.profiler.ranks=0", "A.profiler.ranks=[0]"),
    ("wrong-type", "", "M.lora_rank=None", "M.lora_rank=0"),
    ("wrong-type", "", "skip.rollout.steps=[a]", "skip.rollout.steps=[1]"),
    ("out-of-range", "", "trainer.nnodes=0", "trainer.nnodes=2"),
    ("out-of-range", "", "M.lora_rank=513", "M.lora_rank=513 R.name=sglang M.lora.merge=true"),
    ("out-of-range", "R.val_kwargs.do_sample=true", "R.temperature=0", "R.temperature=0.1"),
    ("out-of-range", MEGATRON, "A.megatron.context_parallel_size=0", "A.megatron.context_parallel_size=2"),
    ("conflicting-settings", "", "A.ppo_micro_batch_size=16", "A.ppo_micro_batch_size=16 A.use_dynamic_bsz=true"),
    ("conflicting-settings", GAE, "critic.ppo_micro_batch_size=16", CRITIC),
    ("conflicting-settings", "", "A.strategy=megatron", MEGATRON),
    ("conflicting-settings", "", "R.mode=sync", "R.mode=async"),
    ("conflicting-settings", "M.use_remove_padding=false", "A.ulysses_sequence_parallel_size=2", ""),
    ("conflicting-settings", TEACHERS, "T.code.key=math", ""),
    ("batch-size", "", "trainer.n_gpus_per_node=6", "trainer.n_gpus_per_node=4"),
    ("batch-size", CRITIC, "data.train_batch_size=16", "data.train_batch_size=32"),
    ("batch-size", MEGATRON, "A.ppo_micro_batch_size_per_gpu=5", "A.ppo_micro_batch_size_per_gpu=4"),
    ("parallel-size", MEGATRON, "A.megatron.tensor_model_parallel_size=16", "A.megatron.tensor_model_parallel_size=8"),
    ("parallel-size", "", "R.expert_parallel_size=4", "R.expert_parallel_size=4 R.data_parallel_size=2"),
    ("parallel-size", TEACHERS, "T.code.num_replicas=1", "T.code.num_replicas=1 T.math.num_replicas=3"),
    ("token-budget", TEACHER, "T.teacher_model.inference.max_model_len=1024", ""),
    ("token-budget", TOP_K, "+T.teacher_model.inference.engine_kwargs.vllm.max_logprobs=8", ""),
    ("unknown-choice", "", "A.optim.lr_scheduler_type=linear", "A.optim.lr_scheduler_type=cosine"),
    ("unknown-choice", "", "A.strategy=deepspeed", "A.strategy=fsdp2"),
    ("unknown-choice", "", "algorithm.adv_estimator=GRPO", "algorithm.adv_estimator=rloo"),
    ("unknown-choice", "", "A.policy_loss.loss_mode=gpso", "A.policy_loss.loss_mode=gspo"),
    ("unknown-choice", KL, "A.kl_loss_type=full", "A.kl_loss_type=k3+"),
    ("unknown-choice", REWARD_KL, "algorithm.kl_ctrl.type=linear", ""),
    ("unknown-choice", REWARD_KL, "algorithm.kl_penalty=k4", ""),
    ("unknown-choice", "", "R.name=hf", "R.name=trtllm"),
    ("unknown-choice", "", "R.mode=server", ""),
    ("unknown-choice", "", "trainer.logger=[console,wanb]", "trainer.logger=tracking"),
    ("unknown-choice", "", "trainer.v1.trainer_mode=async", "trainer.v1.trainer_mode=async trainer.use_v1=false"),
    ("unknown-choice", "", "reward.reward_manager.name=prime", "reward.reward_manager.name=dapo"),
]
EASYR1_CASES = [
    ("unknown-choice", "", "algorithm.adv_estimator=dapo", "algorithm.adv_estimator=rloo"),
    ("unknown-choice", "", "algorithm.kl_type=linear", "algorithm.kl_type=linear algorithm.disable_kl=true"),
    ("unknown-choice", "", "algorithm.kl_penalty=k3", "algorithm.kl_penalty=low_var_kl"),
    ("unknown-choice", "", "worker.actor.loss_avg_mode=token-mean", "worker.actor.loss_avg_mode=seq"),
    ("unknown-choice", "", "worker.actor.optim.strategy=sgd", "worker.critic.optim.strategy=sgd"),
    ("unknown-choice", "", "worker.ref.fsdp.torch_dtype=half", "worker.ref.fsdp.torch_dtype=fp16"),
    ("unknown-choice", "", "trainer.logger=[console,wanb]", "trainer.logger=[file]"),
    ("conflicting-settings", "", "worker.hybrid_engine=false", ""),
    ("out-of-range", "", "worker.rollout.n=1", "worker.rollout.n=1 algorithm.adv_estimator=reinforce_plus_plus"),
    ("out-of-range", "algorithm.kl_type=adaptive", "algorithm.kl_horizon=0", ""),
    ("out-of-range", "", "worker.actor.global_batch_size=0", ""),
    ("batch-size", "", "worker.actor.global_batch_size=100", "worker.actor.global_batch_size=128"),
    (
        "batch-size",
        f"{GAE} trainer.val_only=true",
        "worker.critic.global_batch_size=96",
        "worker.critic.global_batch_size=128",
    ),
    ("batch-size", "", f"worker.actor.{EXPERIENCE}=3", f"worker.critic.{EXPERIENCE}=3"),
    ("batch-size", "", f"worker.actor.{UPDATE}=3", f"worker.actor.{UPDATE}=8"),
    ("batch-size", "", "worker.actor.global_batch_size=1", "worker.actor.global_batch_size=8"),
    (
        "batch-size",
        "worker.actor.fsdp.enable_cpu_offload=true",
        f"worker.actor.{UPDATE}=8",
        f"worker.actor.{UPDATE}=128",
    ),
    ("parallel-size", "", "worker.actor.ulysses_size=16", "worker.actor.ulysses_size=8"),
    ("parallel-size", "", "worker.rollout.tensor_parallel_size=3", "worker.rollout.tensor_parallel_size=4"),
    ("token-budget", "", "data.max_response_length=7681", "data.max_response_length=7680"),
]
CASES = [*((VERL, *case) for case in VERL_CASES), *((EASYR1, *case) for case in EASYR1_CASES)]


@pytest.mark.parametrize(("profile", "code", "shared", "faulty", "fixed"), CASES)
def test_one_mistake_gives_one_diagnostic(profile, code, shared, faulty, fixed):
    (found,) = findings(f"{shared} {faulty}", profile)
    assert found.code == code
    assert spelt_out(faulty).lstrip("+~").partition("=")[0] in found.keys
    assert found.position
    assert found.help
    assert findings(f"{shared} {fixed}", profile) == []


@pytest.mark.parametrize(
    ("profile", "code", "words"),
    [
        (profile, code, f"{shared} {faulty}")
        for profile, code, shared, faulty, _ in CASES
        if re.search("size|budget", code)
    ],
)
def test_suggested_numbers_fix_the_fault(profile, code, words):
    (found,) = findings(words, profile)
    suggestions = re.findall(r"`([\w.]+)` to (\d+)(?: or (\d+))?", found.help)
    assert suggestions or "num_replicas" in found.help
    for key, *values in suggestions:
        for value in filter(None, values):
            assert findings(f"{words} {key}={value}", profile) == []


def test_arithmetic_shows_the_users_numbers():
    (found,) = findings("trainer.n_gpus_per_node=6 trainer.nnodes=2")
    assert found.message.replace("\N{MULTIPLICATION SIGN}", "x") == (
        "a step's sequences do not split evenly over the GPUs: "
        "`data.train_batch_size` x `actor_rollout_ref.rollout.n` (64 x 4 = 256) "
        "is not a multiple of `trainer.n_gpus_per_node` x `trainer.nnodes` (6 x 2 = 12)"
    )
    assert found.help == (
        "set `actor_rollout_ref.actor.ppo_mini_batch_size=30` with `data.train_batch_size=60`, "
        "or `trainer.n_gpus_per_node` to 4 or 8"
    )


@pytest.mark.parametrize(
    ("word", "help"),
    [
        (
            "+A.policy_loss.tau_pos=1",
            "did you mean `actor_rollout_ref.actor.tau_pos`? It exists already, so drop the `+`",
        ),
        ("+A.optim.learning_rate=1", "did you mean `actor_rollout_ref.actor.optim.lr`?"),
        ("+R.repetition_penalti=1", "did you mean `actor_rollout_ref.rollout.repetition_penalty`?"),
        ("trainer.logger=[console,wanb]", "did you mean `wandb`?"),
        ("+A.optim.lr_decay_style=cosine", "it belongs to `McoreOptimizerConfig`"),
        ("R.name=???", "use `sglang`, `trtllm` or `vllm`"),
        ("M.lora_rank='8'", "write `8` without quotes"),
    ],
)
def test_help_names_the_remedy(word, help):
    (found,) = findings(word)
    assert found.help.startswith(help)


def test_every_fault_comes_in_one_pass():
    found = findings("+A.stray=1 R.mode=sync trainer.nnodes=3 A.loss_agg_mode=mean A.use_kl_loss=true")
    codes = ["batch-size", "conflicting-settings", "missing-value", "unknown-choice", "unknown-field"]
    assert sorted(each.code for each in found) == codes


@pytest.mark.parametrize(
    "words",
    [
        "+critic.stray=1",
        "+Ref.stray=1",
        f"+Ref.stray=1 {KL} M.lora_rank=8",
        "+algorithm.stray=1",
        "distillation.distillation_loss.loss_mode=other",
        "A.kl_loss_type=other",
        "A.policy_loss.loss_mode=other trainer.val_only=true",
    ],
)
def test_what_upstream_never_builds_or_reads_passes(words):
    assert findings(words) == []


def test_plugins_may_extend_registries_but_not_fixed_lists():
    assert findings("A.policy_loss.loss_mode=mine M.external_lib=my_losses") == []
    assert findings("A.loss_agg_mode=mine M.external_lib=my_losses")
    environment = Environment({"VERL_USE_EXTERNAL_MODULES": "mine"})
    assert check(config_of(words_of(GRPO, "algorithm.adv_estimator=mine"), environment=environment)) == []


@pytest.mark.parametrize(("profile", "code", "shared", "faulty", "fixed"), [c for c in CASES if c[3][0] not in "+~"])
def test_an_unknown_value_passes(profile, code, shared, faulty, fixed):
    assert findings(f"{shared} {faulty.partition('=')[0]}=__UNKNOWN_X__", profile) == []


def test_a_rejected_word_is_not_reported_again():
    words = words_of(GRPO.replace("R.name=", "R.nmae=").replace("A.ppo_micro_batch", "A.ppo_mikro_batch"))
    assert [found.code for found in load_job(None, words, profile=VERL).diagnostics] == ["unknown-key"] * 2


def test_a_misspelt_engine_is_reported_once():
    words = words_of(GRPO, "A.model_engine=megatron A.strategy=megatron +A.megatron.seed=1")
    assert [found.code for found in load_job(None, words, profile=VERL).diagnostics] == ["unknown-key"]


def test_a_conflict_does_not_hide_other_faults_of_its_keys():
    found = findings("+R.moe_tensor_parallel_size=2 R.expert_parallel_size=4")
    assert [each.code for each in found] == ["conflicting-settings", "parallel-size"]


def test_an_unknown_word_excuses_only_defaults():
    config = config_of(words_of("A.loss_agg_mode=mean trainer.nnodes=3"))
    assert {found.code for found in check(config)} == {"unknown-choice", "missing-value", "batch-size"}
    assert [found.code for found in check(replace(config, partial=True))] == ["unknown-choice"]


def test_positions_lead_to_what_the_user_wrote(tmp_path):
    script = tmp_path / "run.sh"
    lines = ["python -m verl.trainer.main_ppo", *words_of(GRPO.replace("R.name=vllm", ""), "A.profiler.ranks=0")]
    script.write_text(" \\\n".join(lines))

    def places(*words):
        job = load_job(str(script), words, profile=VERL)
        return {found.code: found.position[:2] for found in job.diagnostics}

    assert places() == {"missing-value": (str(script), 1), "wrong-type": (str(script), len(lines))}
    script.write_text(script.read_text() + ' "$@"')
    assert places("trainer.nnodes=3")["batch-size"] == ("<command line>", 1)
