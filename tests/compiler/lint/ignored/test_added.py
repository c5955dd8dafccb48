import pytest

from tests.compiler.lint.ignored.jobs import VERL, A, M, R, command, findings, in_file, verdicts, write
from verlc.lint.job import load_job

OWN_YAML = "defaults: [ppo_trainer, _self_]\nhydra: {searchpath: ['pkg://verl.trainer.config']}\n"


@pytest.mark.parametrize("profile", VERL)
@pytest.mark.parametrize(
    ("word", "meant"),
    [
        ("+trainer.total_epoch=2", "trainer.total_epochs"),
        ("++algorithm.adv_estimater=rloo", "algorithm.adv_estimator"),
        ("+actor_rollout_ref.rolout.temperature=0.7", f"{R}.temperature"),
        ("+actor.optim.lr=1e-5", f"{A}.optim.lr"),
        ("+trainer.train_batch_size=8", "data.train_batch_size"),
        ("+data.rollout_batch_size=8", "data.train_batch_size"),
        ("+algorithm.use_kl_loss=True", f"{A}.use_kl_loss"),
        ("+critic.cliprange=0.2", "critic.cliprange_value"),
        ("+trainer.seed=1", None),
        ("+trainer.max_steps=9", None),
        ("+worker.rollout.n=8", None),
    ],
)
def test_an_added_key_that_nothing_reads(profile, word, meant):
    (found,) = findings(profile, word)
    assert verdicts([found]) == [("unread-key", "warning", word.lstrip("+").partition("=")[0])]
    assert meant is None or f"`{meant}`" in found.help


@pytest.mark.parametrize(
    ("profile", "word"),
    [
        ("verl-0.5.0", "+data.seed=1"),
        ("verl-0.5.0", "+data.gen_batch_size=1024"),
        ("verl-0.5.0", f"+{R}.min_p=0.1"),
        ("verl-0.5.0", f"+{A}.fsdp_config.model_dtype=bf16"),
        ("verl-0.5.0", f"+{A}.fsdp_config.mixed_precision.param_dtype=fp16"),
        ("verl-0.4.1", "+algorithm.pf_ppo_weight_pow=3"),
        ("verl-0.9.0", f"+{R}.limit_images=2"),
        ("verl-0.9.0", "+algorithm.gdpo_reward_keys=[a]"),
        ("verl-0.9.0", "+data.cache_dir=/data/cache"),
        ("verl-0.9.0", f"+{R}.engine_kwargs.vllm.anything=1"),
        ("verl-0.9.0", f"+{M}.override_config.anything=1"),
        ("verl-0.9.0", "+reward.custom_reward_function.reward_kwargs.anything=1"),
        ("verl-0.9.0", "+ray_kwargs.ray_init.anything=1"),
        ("verl-0.9.0", "+data.apply_chat_template_kwargs.anything=1"),
        ("verl-0.9.0", "+mine.size=64 data.max_prompt_length=${mine.size}"),
    ],
)
def test_an_added_key_that_is_read_or_passed_on(profile, word):
    assert findings(profile, *word.split()) == []


def test_another_releases_key_is_renamed_safely_and_a_guess_is_not():
    (moved,) = findings("verl-0.6.1", "+ray_init.num_cpus=4")
    (guessed,) = findings("verl-0.6.1", "+trainer.total_epoch=4")
    assert (moved.fix.to, moved.fix.safe) == ("ray_kwargs.ray_init.num_cpus", True)
    assert (guessed.fix.to, guessed.fix.safe) == ("trainer.total_epochs", False)


def test_a_typo_with_the_value_that_applies_anyway_is_advice():
    assert [found.severity for found in findings("verl-0.9.0", "+trainer.total_epoch=30")] == ["info"]


@pytest.mark.parametrize(
    "source",
    [("run.sh", command(f"+{A}.clip_ration=0.3")), ("job.yaml", OWN_YAML + "trainer: {total_epoch: 2}\n")],
)
def test_what_an_earlier_stage_reports_is_not_repeated(source):
    assert in_file(*source) == []
    assert {"unknown-field", "misspelt-file-key"} & {
        each.code for each in load_job(source[0], profile="verl-0.9.0").diagnostics
    }


def test_a_standalone_file_unless_code_beside_it_reads_the_key():
    text = OWN_YAML + "trainer: {warp_factor: 2}\nalgorithm: {adv_estimater: rloo}\n"
    assert {found.keys[0] for found in in_file("a/job.yaml", text)} == {
        "trainer.warp_factor",
        "algorithm.adv_estimater",
    }


def test_code_in_a_standalone_files_project_counts():
    write(".", {"main.py": "print(config.trainer.warp_factor)"})
    assert in_file("conf/job.yaml", OWN_YAML + "trainer: {warp_factor: 2}\n") == []


@pytest.mark.parametrize(
    ("word", "help"),
    [
        ("data.custom_cls=my/data.py", "`data.custom_cls.path`"),
        ("algorithm.pf_ppo=0.5", "`algorithm.pf_ppo.reweight_method`"),
        ("+trainer.project_name.name=mine", "`trainer.project_name` itself"),
    ],
)
def test_a_value_for_a_section_and_the_reverse(word, help):
    (found,) = findings("verl-0.9.0", word)
    assert (found.code, found.severity) == ("misshapen-key", "warning")
    assert help in found.help
