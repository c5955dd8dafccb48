"""Each fault that the config alone decides gives one diagnostic, in exactly the releases that have it."""

import random
import re
from dataclasses import replace

import pytest

from tests.compiler.lint.jobs import CRITIC, EASYR1_GRPO, GRPO, KL, config_of, spelt_out, words_of
from verlc.core.diagnostics import Rule
from verlc.lint.checks import check
from verlc.lint.rules import training

LATE_RULES = {rule.code: rule for rule in vars(training).values() if isinstance(rule, Rule)}
VERL = ["0.4.1", "0.5.0", "0.6.1", "0.7.0", "0.7.1", "0.8.0", "0.9.0", "0.9.1"]
EASYR1 = ["easyr1-0.3.2", "easyr1-b44b311"]
DYNAMIC = "A.use_dynamic_bsz=true"
PADLESS = "M.use_remove_padding=true"
V0 = "trainer.use_v1=false"
MEGATRON = "--config-name=ppo_megatron_trainer"
FILTER = "algorithm.filter_groups.enable=true"
METRIC = "algorithm.filter_groups.metric"
NO_LOOP = "reward_model.use_reward_loop=false"
SEPARATE = (
    "trainer.v1.trainer_mode=separate_async trainer.v1.separate_async.parameter_sync_step=2 R.nnodes=1 "
    "R.checkpoint_engine.backend=nccl"
)
BUFFER = "++reward.reward_kwargs.overlong_buffer_cfg"
LIMIT = "++reward.reward_kwargs.max_resp_len"
DAPO = f"reward.reward_manager.name=dapo {BUFFER}={{enable:true,len:128,penalty_factor:1.0,log:false}}"
OLD_DAPO = (
    "reward_model.reward_manager=dapo +reward_model.reward_kwargs.max_resp_len=512 "
    "+reward_model.reward_kwargs.overlong_buffer_cfg={enable:true,len:128,penalty_factor:1.0,log:false}"
)
CORRECTION = "algorithm.rollout_correction"


def span(first="0.4.1", last="0.9.1"):
    return [f"verl-{version}" for version in VERL[VERL.index(first) : VERL.index(last) + 1]]


def findings(changes, profile):
    base = GRPO if profile.startswith("verl") else EASYR1_GRPO
    return check(config_of(sorted(words_of(base, changes), key=MEGATRON.__ne__), profile))


# The releases, the finding, sound words to start from, and the word that breaks them.
CASES = [
    (span(), "error unset-input", "", "M.path="),
    (span(), "error unset-input", "", "data.train_files=[]"),
    (span(), "error unset-input", "", "data.train_files=[a.parquet,'']"),
    (span(), "error unset-input", "", "data.val_files=null"),
    (span(), "error unset-input", CRITIC, "critic.model.path="),
    (span(), "error wrong-type", "", "R.n=4.0"),
    (span(), "error wrong-type", "", "A.optim.lr='1e-6'"),
    (span(), "error wrong-type", "", "trainer.total_training_steps=None"),
    (span(), "error wrong-type", "", "trainer.total_epochs=[1]"),
    (span(), "error missing-value", "", "trainer.save_freq=null"),
    (span(), "error wrong-type", "", "A.optim=3"),
    (span(), "warning wrong-type", "", "data.shuffle=Flase"),
    (span(), "warning wrong-type", "", "A.entropy_coeff=1e-3x"),
    (span(), "warning wrong-type", "", "trainer.experiment_name=20250102_0304"),
    (span(), "warning wrong-type", "trainer.save_freq=5", "trainer.max_actor_ckpt_to_keep=two"),
    (span(), "warning wrong-type", "", "trainer.validation_data_dir=None"),
    (span(), "warning wrong-type", "", "A.checkpoint.save_contents='[model]'"),
    (span("0.8.0"), "warning wrong-type", "", "A.optim.lr_warmup_steps='10'"),
    (span(), "warning wrong-type", MEGATRON, "A.megatron.param_offload=off"),
    (span(), "error wrong-type", CRITIC, "critic.optim.lr=fast"),
    (span(), "error out-of-range", "", "R.gpu_memory_utilization=60"),
    (span(), "error out-of-range", "", "R.top_p=0"),
    (span(), "error out-of-range", "", "A.clip_ratio_c=1"),
    (span(), "error out-of-range", "", "A.ppo_epochs=0"),
    (span(), "warning out-of-range", "", "trainer.total_training_steps=-1"),
    (span(), "error unknown-choice", "", "trainer.resume_mode=false"),
    (span(), "error unknown-choice", "", "R.dtype=bf16"),
    (span(last="0.6.1"), "error unknown-choice", "", "data.truncation=center"),
    (span(), "error unknown-choice", "", "A.optim.warmup_style=linear"),
    (span(), "error batch-size", "", "A.ppo_micro_batch_size_per_gpu=3"),
    (span("0.8.0"), "error batch-size", "", "R.log_prob_micro_batch_size_per_gpu=5"),
    (span("0.8.0"), "error batch-size", KL, "Ref.log_prob_micro_batch_size_per_gpu=5"),
    (span("0.8.0"), "error batch-size", DYNAMIC, "A.ppo_mini_batch_size=1"),
    (span("0.8.0", "0.8.0"), "error batch-size", "", "data.train_batch_size=80"),
    (span("0.9.0"), "error batch-size", V0, "data.train_batch_size=80"),
    (span("0.7.0", "0.7.1"), "error batch-size", "trainer.use_legacy_worker_impl=disable", "data.train_batch_size=80"),
    (span(last="0.7.1"), "error batch-size", MEGATRON, "data.train_batch_size=80"),
    (span(last="0.7.1") + span("0.9.0"), "warning uneven-batch", "", "data.train_batch_size=80"),
    (span("0.9.0"), "error batch-size", "", "data.gen_batch_size=48"),
    (span("0.7.0", "0.8.0"), "error batch-size", "", "R.agent.num_workers=7"),
    (span(last="0.4.1"), "error batch-size", "A.ppo_mini_batch_size=4", "data.train_batch_size=12"),
    (span("0.9.0"), "error batch-size", SEPARATE, "data.train_batch_size=128"),
    (span("0.9.0"), "error conflicting-settings", SEPARATE, "R.checkpoint_engine.backend=naive"),
    (span("0.8.0"), "error missing-value", "", "A.ppo_micro_batch_size=16 A.ppo_micro_batch_size_per_gpu=null"),
    (span("0.8.0"), "error conflicting-settings", "", "R.log_prob_use_dynamic_bsz=true"),
    (span(), "error parallel-size", "", "trainer.n_gpus_per_node=1"),
    (span(), "error parallel-size", f"{PADLESS} {DYNAMIC}", "A.ulysses_sequence_parallel_size=3"),
    (span(), "error parallel-size", "", "A.fsdp_config.fsdp_size=3"),
    (span(), "error parallel-size", MEGATRON, "A.megatron.expert_model_parallel_size=16"),
    (span(), "error parallel-size", f"{MEGATRON} {DYNAMIC}", "A.megatron.pipeline_model_parallel_size=3"),
    (span(last="0.7.1"), "error token-budget", DYNAMIC, "A.ppo_max_token_len_per_gpu=1000"),
    (span("0.8.0"), "warning token-budget", DYNAMIC, "A.ppo_max_token_len_per_gpu=1000"),
    (span(last="0.7.1"), "error token-budget", f"{DYNAMIC} {KL}", "Ref.log_prob_max_token_len_per_gpu=1000"),
    (span(last="0.7.1"), "error token-budget", f"{DYNAMIC} {CRITIC}", "critic.ppo_max_token_len_per_gpu=1000"),
    (span(last="0.6.1") + span("0.7.1"), "warning token-budget", "", "R.max_model_len=1000"),
    (span(), "warning group-of-one", "", "R.n=1"),
    (span(), "error group-of-one", "algorithm.adv_estimator=grpo_passk", "R.n=1"),
    (span(), "warning double-kl", KL, "algorithm.use_kl_in_reward=true"),
    (span("0.9.0"), "error broken-feature", "", "algorithm.adv_estimator=remax"),
    (span("0.9.0"), "error conflicting-settings", V0, "algorithm.adv_estimator=optimal_token_baseline"),
    (span("0.7.1", "0.8.0"), "error missing-value", "", "algorithm.adv_estimator=gdpo"),
    (span("0.6.1"), "error conflicting-settings", CRITIC, "critic.enable=false"),
    (span("0.9.0"), "error missing-value", "", "A.policy_loss.loss_mode=dro"),
    (span("0.9.1"), "warning conflicting-settings", "", "A.policy_loss.loss_mode=gspo"),
    (span("0.6.1", "0.8.0"), "warning conflicting-settings", "", f"{CORRECTION}.rollout_is=token"),
    (span("0.7.0", "0.8.0"), "error conflicting-settings", "", f"{CORRECTION}.bypass_mode=true"),
    (span("0.7.1"), "error missing-value", "R.calculate_log_probs=true", f"{CORRECTION}.rollout_rs=token_k1"),
    (span("0.9.0", "0.9.0"), "error missing-value", "", FILTER),
    (span("0.7.1"), "error length-penalty", f"{DAPO} {LIMIT}=512", f"{BUFFER}.len=1024"),
    (span("0.7.1"), "warning length-penalty", f"{DAPO} {LIMIT}=512", f"{LIMIT}=4096"),
    (span("0.7.1"), "error length-penalty", f"{DAPO} {LIMIT}=512", f"{LIMIT}=null"),
    (span("0.7.1", "0.8.0"), "error length-penalty", f"{DAPO} {LIMIT}=512 {BUFFER}.enable=false", f"{LIMIT}=null"),
    (
        span("0.5.0", "0.7.0"),
        "error length-penalty",
        OLD_DAPO,
        "reward_model.reward_kwargs.overlong_buffer_cfg.len=999",
    ),
    (span(last="0.6.1"), "error length-penalty", "", "reward_model.reward_manager=dapo"),
    (span("0.7.0", "0.7.0"), "error length-penalty", NO_LOOP, "reward_model.reward_manager=dapo"),
    (span("0.7.0", "0.7.0"), "error broken-feature", "", "reward_model.reward_manager=batch"),
    (span("0.9.0"), "error unknown-choice", f"{FILTER} {METRIC}=acc", f"{METRIC}=seq_final_reward"),
    (span("0.9.0", "0.9.0"), "error unknown-choice", f"{FILTER} {METRIC}=acc", f"{METRIC}=reward"),
    (span(last="0.5.0"), "error lora-rank", "M.lora_rank=16", "M.lora_rank=24"),
    (span("0.7.0", "0.7.1"), "error lora-rank", "", "M.lora_adapter_path=adapter"),
    (span("0.8.0"), "warning lora-rank", "", "M.lora_adapter_path=adapter"),
    (span(), "error conflicting-settings", "M.lora_rank=16", "R.layered_summon=true"),
    (span(), "warning idle-offload", "", "A.fsdp_config.offload_policy=true"),
    (span(), "warning identical-samples", "", "R.val_kwargs.n=8"),
    (span(), "warning identical-samples", "", "R.temperature=0"),
    (span(), "warning no-learning", "", "trainer.critic_warmup=5"),
    (span(), "warning no-learning", "trainer.total_training_steps=50", "A.optim.lr_warmup_steps=100"),
    (span(), "warning val-only-trains", "++trainer.val_only=true", "trainer.val_before_train=false"),
    (span(), "warning never-saves", "", "trainer.default_local_dir=out"),
    (span(), "error resume-path", "", "trainer.resume_mode=resume_path"),
    (
        span(),
        "error resume-path",
        "trainer.resume_mode=resume_path trainer.resume_from_path=out/global_step_5",
        "trainer.resume_from_path=out/global_step_5/actor",
    ),
    (span(), "warning conflicting-settings", "", "trainer.project_name=team/run"),
    (EASYR1, "error batch-size", "", "data.mini_rollout_batch_size=100"),
    (
        EASYR1,
        "error batch-size",
        "worker.actor.dynamic_batching=false",
        "worker.actor.micro_batch_size_per_device_for_experience=512",
    ),
    (EASYR1, "error parallel-size", "", "worker.actor.fsdp.fsdp_size=3"),
    (EASYR1, "error parallel-size", "", "worker.actor.ulysses_size=3"),
    (EASYR1, "error out-of-range", "", "worker.actor.clip_ratio_low=10"),
    (EASYR1, "error broken-feature", "", "algorithm.adv_estimator=gae"),
    (EASYR1, "error broken-feature", "", "algorithm.kl_penalty=full"),
    (EASYR1[1:], "error broken-feature", "", "algorithm.adv_estimator=remax"),
    (EASYR1[1:], "error lora-rank", "", "worker.actor.model.lora.rank=24"),
    (EASYR1, "error conflicting-settings", "algorithm.online_filtering=true", "algorithm.filter_low=1"),
    (EASYR1, "error conflicting-settings", "", "data.mini_rollout_batch_size=8"),
    (EASYR1, "warning val-only-trains", "trainer.val_only=true", "trainer.val_before_train=false"),
    (EASYR1, "warning missing-value", "", "worker.rollout.val_override_config.temperature=0.6"),
    (EASYR1, "warning token-budget", "", "worker.rollout.max_model_len=600"),
]
EACH = [(profile, *rest) for profiles, *rest in CASES for profile in profiles]


@pytest.mark.parametrize(("profile", "finding", "sound", "fault"), EACH)
def test_a_fault_gives_one_diagnostic_and_its_fix_removes_it(profile, finding, sound, fault):
    assert findings(sound, profile) == []
    (found,) = findings(f"{sound} {fault}", profile)
    assert f"{found.severity} {found.code}" == finding
    assert found.help
    key = spelt_out(fault).lstrip("+").partition("=")[0]
    assert any(f"{key}.".startswith(f"{own}.") for own in found.keys)
    prefix = "++" if profile.startswith("verl") else ""
    fixes = [f"{prefix}{found.fix.key}={found.fix.to}"] if found.fix and found.fix.action == "set" else []
    for key, *values in re.findall(r"`([\w.]+)` to (\d+)(?: or (\d+))?(?! or more)", found.help):
        fixes += [f"{prefix}{key}={value}" for value in values if value]
    for fix in fixes:
        assert found.code not in [each.code for each in findings(f"{sound} {fault} {fix}", profile)], fix


def test_every_late_rule_has_a_case():
    assert LATE_RULES.keys() <= {finding.split()[1] for _, finding, _, _ in CASES}


@pytest.mark.parametrize(
    ("profiles", "words"),
    [
        (span(), "A.optim.lr=1 R.top_p=0.9 A.entropy_coeff=0.001 trainer.save_freq=1e3 data.shuffle=0"),
        (span(), "data.shuffle=yes trainer.logger=console data.train_files=[a,b]"),
        (span(), "critic.optim.lr=fast"),
        (span(), "trainer.default_local_dir=out trainer.save_freq=-1"),
        (span(), "trainer.default_local_dir=out trainer.total_training_steps=2"),
        (span(), "trainer.default_local_dir=out ++trainer.val_only=true R.n=1"),
        (span(), f"{KL} algorithm.use_kl_in_reward=true A.kl_loss_coef=0"),
        (span(), f"{DYNAMIC} {PADLESS} A.ppo_max_token_len_per_gpu=512 A.ulysses_sequence_parallel_size=2"),
        (span(), "R.n=1 algorithm.adv_estimator=reinforce_plus_plus"),
        (span(), "R.n=__UNKNOWN_N__ A.ppo_micro_batch_size_per_gpu=3 A.optim.lr=__UNKNOWN_LR__"),
        (span(), "trainer.project_name=team/run trainer.logger=console"),
        (span(last="0.7.1"), "R.log_prob_micro_batch_size_per_gpu=5"),
        (span(last="0.7.1"), "A.ppo_micro_batch_size=16 A.ppo_micro_batch_size_per_gpu=null"),
        (span(last="0.8.0"), "algorithm.adv_estimator=remax"),
        (span("0.5.0"), "A.ppo_mini_batch_size=4 data.train_batch_size=12 R.log_prob_micro_batch_size_per_gpu=2"),
        (span("0.6.1"), "M.lora_rank=24"),
        (span("0.6.1", "0.6.1"), "M.lora_adapter_path=adapter"),
        (span("0.9.0"), f"{DAPO} {BUFFER}.enable=false"),
        (span("0.9.0"), f"{FILTER} algorithm.filter_groups.metric=acc data.gen_batch_size=48"),
        (EASYR1[:1], "algorithm.adv_estimator=remax"),
    ],
)
def test_what_works_passes(profiles, words):
    assert {profile: findings(words, profile) for profile in profiles} == {profile: [] for profile in profiles}


def survives_a_step(gpus, ulysses, prompts, n, mini, micro, log_prob_micro):
    """One step of the engine workers under the V0 trainer, by dealing out its rows."""

    def dealt(rows, size):
        parts = [rows[start : start + size] for start in range(0, len(rows), size)] if size else [[]]
        if any(len(part) != size or not part for part in parts):
            raise ValueError
        return parts

    try:
        replicas, rows = len(dealt(range(gpus), ulysses)), range(prompts * n)
        dealt(rows, gpus), dealt(rows, 8), dealt(range(mini * n), replicas), dealt(range(gpus), 2)
        for share in dealt(rows, len(rows) // replicas):
            dealt(share, log_prob_micro)
            for batch in dealt(share, mini * n // replicas):
                dealt(batch, micro)
    except ValueError:
        return False
    return True


def test_batch_arithmetic_agrees_with_dealing_out_the_rows():
    generator, verdicts = random.Random(0), []
    choices = {
        "trainer.n_gpus_per_node": [1, 2, 4, 6, 8],
        "A.ulysses_sequence_parallel_size": [1, 1, 2, 4],
        "data.train_batch_size": [24, 48, 64, 96],
        "R.n": [2, 3, 4, 5],
        "A.ppo_mini_batch_size": [4, 8, 12, 24],
        "A.ppo_micro_batch_size_per_gpu": [1, 2, 3],
        "R.log_prob_micro_batch_size_per_gpu": [1, 4, 5],
    }
    for _ in range(150):
        sizes = {key: generator.choice(values) for key, values in choices.items()}
        words = " ".join(f"{key}={value}" for key, value in sizes.items())
        verdicts.append(survives_a_step(*sizes.values()))
        assert (findings(words, "verl-0.8.0") == []) == verdicts[-1], words
    assert 15 < sum(verdicts) < 135


def test_the_arithmetic_names_the_key_that_applies():
    words = "A.fsdp_config.ulysses_sequence_parallel_size=2 A.ppo_micro_batch_size_per_gpu=12"
    (found,) = findings(words, "verl-0.9.0")
    assert found.message.replace("\N{MULTIPLICATION SIGN}", "x").replace("actor_rollout_ref.", "") == (
        "a GPU's share of a mini-batch does not split into whole micro-batches: "
        "`actor.ppo_mini_batch_size` x `rollout.n` // "
        "(`trainer.n_gpus_per_node` // `actor.fsdp_config.ulysses_sequence_parallel_size`) (32 x 4 // (8 // 2) = 32) "
        "is not a multiple of `actor.ppo_micro_batch_size_per_gpu` (12)"
    )
    assert found.help.startswith("set `actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu` to 8 or 16")


@pytest.mark.parametrize(
    ("word", "fix"),
    [
        ("R.n=4.0", ("set", "actor_rollout_ref.rollout.n", "4", True)),
        ("data.shuffle=Flase", ("set", "data.shuffle", "false", False)),
        ("data.shuffle=no", ("set", "data.shuffle", "false", True)),
        ("data.seed=None", ("set", "data.seed", "null", True)),
        ("algorithm.adv_estimator=GRPO", ("set", "algorithm.adv_estimator", "grpo", True)),
        ("trainer.logger=[console,wanb]", ("set", "trainer.logger", "[console,wandb]", False)),
        ("R.mode=sync", ("remove", "actor_rollout_ref.rollout.mode", "", False)),
        ("+A.zzz=1", ("remove", "actor_rollout_ref.actor.zzz", "", False)),
        ("+A.optim.lrr=1", ("rename", "actor_rollout_ref.actor.optim.lrr", "actor_rollout_ref.actor.optim.lr", False)),
    ],
)
def test_only_certain_fixes_are_safe(word, fix):
    assert [found.fix for found in findings(word, "verl-0.9.0")] == [fix]


def test_automatic_padding_lets_any_number_of_prompts_through():
    config = config_of(words_of(GRPO, "A.ppo_mini_batch_size=4 data.train_batch_size=12"), "verl-0.4.1")
    assert check(replace(config, launch=replace(config.launch, exports={"VERL_AUTO_PADDING": "1"}))) == []


def test_an_unedited_fork_gets_errors_and_another_entry_point_only_what_the_workers_enforce():
    config = config_of(words_of(GRPO, "algorithm.adv_estimator=remax R.top_p=2"))
    fork = replace(config.profile, base=config.profile)
    assert [found.severity for found in check(replace(config, profile=fork))] == ["error"] * 2
    assert [found.code for found in check(replace(config, role="derived"))] == ["out-of-range"]


def test_another_entry_point_may_leave_a_size_null():
    config = config_of(words_of(GRPO, "data.max_prompt_length=null R.prompt_length=1"), "verl-0.5.0")
    assert [found.code for found in check(config)] == ["missing-value"]
    assert check(replace(config, role="derived")) == []


@pytest.mark.parametrize("profile", span())
def test_a_critic_left_at_the_placeholder(profile):
    words = [word for word in words_of(GRPO, f"{CRITIC} M.path=org/model") if "critic.model.path" not in word]
    assert [(found.severity, found.keys[0]) for found in check(config_of(words, profile))] == [
        ("warning", "critic.model.path")
    ]
    assert check(config_of([*words, "critic.model.path=org/model"], profile)) == []


def test_without_the_reward_loop_the_older_managers_still_work():
    assert findings(f"{NO_LOOP} reward_model.reward_manager=prime", "verl-0.7.0") == []


def test_a_resume_path_is_judged_only_where_it_is_used():
    assert findings("trainer.resume_from_path=false", "verl-0.4.1") == []
    assert findings("trainer.resume_mode=resume_path trainer.resume_from_path=false", "verl-0.4.1")


@pytest.mark.parametrize(("word", "codes"), [("+R.n_agent=5", []), ("+R.n_agent=1", ["group-of-one"])])
def test_a_fork_may_count_its_samples_by_a_key_of_its_own(word, codes):
    config = config_of(words_of(GRPO, f"R.n=1 R.val_kwargs.n=2 R.val_kwargs.do_sample=true {word}"), "verl-0.4.1")
    found = check(replace(config, profile=replace(config.profile, base=config.profile)))
    assert [each.code for each in found if each.code == "group-of-one"] == codes
