"""Which checks apply: by release, by what the config is for, and in a fork."""

import copy
import json
import shutil
from dataclasses import replace

import pytest

from tests.compiler.lint.jobs import CRITIC, GRPO, KL, VERL, config_of, words_of
from verlc.lint.checks import check
from verlc.lint.checks.engine import context_if
from verlc.lint.view import View
from verlc.upstream.config import Origin
from verlc.upstream.profiles import Profile, profile_ids

MEGATRON = "--config-name=ppo_megatron_trainer"
LONG = "data.max_response_length=8000"

# The words, what they give, a release that refuses them, and the nearest that takes them.
DIFFERENCES = [
    ("R.enforce_eager=false", "conflicting-settings", "0.4.1", "0.5.0"),
    ("R.multi_turn.enable=true", "missing-value", "0.4.1", "0.5.0"),
    ("algorithm.adv_estimator=gpg", "unknown-choice", "0.4.1", "0.5.0"),
    ("R.name=sglang_async", "unknown-choice", "0.5.0", "0.4.1"),
    ("A.use_dynamic_bsz=true data.train_batch_size=63 trainer.val_only=true", "batch-size", "0.5.0", "0.6.1"),
    ("+A.stray=1", "unknown-field", "0.6.1", "0.5.0"),
    ("R.name=hf", "unknown-choice", "0.6.1", "0.5.0"),
    (f"R.mode=sync {LONG}", "token-budget", "0.6.1", None),
    (LONG, "token-budget", "0.5.0", "0.7.0"),
    ("R.mode=sync", "conflicting-settings", "0.7.0", "0.6.1"),
    ("M.target_modules=[q_proj]", "wrong-type", "0.7.0", "0.8.0"),
    ("reward_model.reward_manager=prime", "unknown-choice", "0.7.1", "0.6.1"),
    ("R.tensor_model_parallel_size=3", "parallel-size", "0.7.1", None),
    ("A.ppo_micro_batch_size_per_gpu=3", "batch-size", "0.7.1", None),
    (f"{KL} A.kl_loss_type=k3+", "unknown-choice", "0.7.1", "0.8.0"),
    (f"model_engine=torchtitan trainer.use_legacy_worker_impl=disable {CRITIC}", "conflicting-settings", "0.7.1", None),
    ("reward_model.enable=true", "missing-value", "0.8.0", "0.9.0"),
    ("A.loss_agg_mode=token-sum", "unknown-choice", "0.8.0", "0.9.0"),
    ("A.strategy=fsdp_turbo", "unknown-choice", "0.9.0", "0.9.1"),
]


def codes(config):
    return [found.code for found in check(config)]


def job(changes, profile=VERL):
    return config_of(words_of(GRPO, changes), profile)


@pytest.mark.parametrize(("changes", "code", "refusing", "taking"), DIFFERENCES)
def test_each_release_has_its_own_checks(changes, code, refusing, taking):
    assert codes(job(changes, f"verl-{refusing}")) == [code]
    assert taking is None or codes(job(changes, f"verl-{taking}")) == []


@pytest.mark.parametrize("version", ["0.4.1", "0.5.0"])
def test_megatron_on_the_wrong_tree_is_one_mistake(version):
    (found,) = check(job("A.strategy=megatron", f"verl-{version}"))
    assert MEGATRON in found.help


def test_easyr1s_tag_builds_the_reference_and_lacks_an_estimator():
    words = ["worker.rollout.n=4", "algorithm.adv_estimator=grpo_passk", "worker.ref.fsdp.mp_param_dtype=int8"]
    assert codes(config_of(words, "easyr1-0.3.2")) == ["unknown-choice"] * 2
    assert codes(config_of(words, "easyr1-b44b311")) == ["unknown-choice"]


def test_a_migrated_key_is_named_as_the_user_wrote_it():
    (found,) = check(job("reward_model.reward_manager=dapoo", "verl-0.8.0"))
    assert found.message.startswith("`reward_model.reward_manager` is `dapoo`")
    assert found.help == "did you mean `dapo`?"


def behind(module, config):
    return replace(config, role="derived", launch=replace(config.launch, module=module))


@pytest.mark.parametrize(
    ("changes", "is_shared"),
    [
        ("+A.stray=1", True),
        ("R.mode=sync", True),
        ("A.loss_agg_mode=mean", True),
        ("R.name=???", True),
        ("trainer.nnodes=3", False),
        ("A.ppo_mini_batch_size=128", False),
        ("algorithm.adv_estimator=gae", False),
        ("algorithm.adv_estimator=mine", False),
        ("A.policy_loss.loss_mode=mine", False),
    ],
)
def test_another_entry_point_gets_only_the_workers_checks(changes, is_shared):
    config = job(changes)
    assert codes(config)
    assert codes(behind("recipe.mine.main", config)) == (codes(config) if is_shared else [])
    assert codes(replace(config, role="other")) == []


def test_a_section_that_an_entry_points_own_config_extends_is_not_built():
    config = behind("recipe.mine.main", job("+A.beta=1 +A.stray=1 +R.stray=1"))
    own = replace(config, origins={**config.origins, "actor_rollout_ref.actor.beta": Origin("file")})
    assert len(check(config)) == 3
    assert [found.keys[0] for found in check(own)] == ["actor_rollout_ref.rollout.stray"]


@pytest.mark.parametrize("version", ["0.6.1", "0.7.0", "0.7.1"])
def test_a_reward_functions_file_may_register_a_manager(version):
    words = "reward_model.reward_manager=mine"
    assert codes(job(words, f"verl-{version}")) == ["unknown-choice"]
    assert codes(job(f"{words} custom_reward_function.path=reward.py", f"verl-{version}")) == []


def test_upstreams_own_entry_points_register_nothing_unseen():
    words = "A.policy_loss.loss_mode=mine actor_rollout_ref.hybrid_engine=false R.checkpoint_engine.backend=nccl"
    config = behind("verl.experimental.one_step_off_policy.main_ppo", job(words))
    assert codes(config) == ["unknown-choice"]


def test_a_fragment_answers_only_for_what_it_sets():
    config = config_of(words_of("A.loss_agg_mode=mean trainer.nnodes=3"))
    assert codes(replace(config, fragment=True)) == ["unknown-choice"]


def fork_of(config, root=None, **options):
    stock = config.profile
    return replace(
        config, profile=Profile("fork", options.pop("folder", stock.folder), {}, base=stock, root=root, **options)
    )


def without(config, key):
    tree = node = copy.deepcopy(config.tree)
    *sections, name = key.split(".")
    for section in sections:
        node = node[section]
    del node[name]
    values = {each: value for each, value in config.values.items() if not f"{each}.".startswith(f"{key}.")}
    return replace(config, tree=tree, values=values, origins={each: config.origins[each] for each in values})


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "verl-0.5.0" else pytest.mark.slow) for name in profile_ids("verl")]
)
def test_a_fork_may_lack_any_key(name):
    config = fork_of(job(f"{KL} {CRITIC}", name))
    written = {setting.key for setting in config.settings}
    keys = {".".join(key.split(".")[:depth]) for key in config.values for depth in (1, 2, 3)}
    for key in sorted(keys):
        if not any(f"{each}.".startswith(f"{key}.") for each in written):
            assert (key, check(without(config, key))) == (key, [])


def test_deleting_a_key_is_still_a_fault_in_a_fork():
    assert codes(fork_of(job("~trainer.nnodes"))) == ["missing-value"]


@pytest.mark.parametrize("name", profile_ids("verl"))
def test_a_fork_may_lack_every_class_and_set_of_names(name, tmp_path):
    config = job(f"{KL} {CRITIC} trainer.logger=[mine]", name)
    shutil.copytree(config.profile.folder / "generated", tmp_path / "generated")
    (tmp_path / "generated/choices.json").write_text("{}")
    (tmp_path / "generated/dataclasses.json").write_text(json.dumps({"classes": {}, "aliases": {}}))
    assert check(fork_of(config, tmp_path, folder=tmp_path)) == []


@pytest.mark.parametrize("condition", ["written(data.shuffle)", "not data.shuffle or written(data.shuffle)"])
def test_an_earlier_jobs_answer_is_not_reused_for_more_than_values(condition):
    assert [bool(context_if(condition, View(job(words)))) for words in ("", "data.shuffle=true")] == [False, True]


def test_a_condition_follows_each_jobs_values():
    answers = [context_if("gpus > 8", View(job(f"trainer.nnodes={nodes}"))) for nodes in (1, 1, 2, 1)]
    assert answers == [None, None, ("trainer.n_gpus_per_node", "trainer.nnodes"), None]


def test_a_name_in_the_forks_source_is_known(tmp_path):
    (tmp_path / "verl").mkdir()
    (tmp_path / "verl/trainer.py").write_text("if estimator == 'mine':\n    pass\n")
    assert codes(fork_of(job("algorithm.adv_estimator=mine"), tmp_path)) == []
    assert codes(fork_of(job("algorithm.adv_estimator=mien"), tmp_path)) == ["unknown-choice"]
