"""Which keys upstream replaces depends on the module that is launched."""

import pytest

from tests.compiler.lint.ignored.jobs import BASE, A, R, between, command, findings, verdicts, write
from verlc.lint.job import load_job

STEPS = f"{A}.optim.total_training_steps"
TRAINER, SYNC = "verl.trainer.main_ppo", "verl.trainer.main_ppo_sync"
ASYNC, ONE_STEP = "fully_async_policy.fully_async_main", "one_step_off_policy.main_ppo"


def module_in(profile, name):
    home = "verl.experimental" if profile in between("0.7.1") else "recipe"
    return name if name.startswith("verl.") else f"{home}.{name}"


def flagged(profile, name, *words):
    return verdicts(findings(profile, *words, module=module_in(profile, name)))


@pytest.mark.parametrize("profile", between("0.7.1"))
def test_the_fully_asynchronous_trainer_takes_the_step_count_that_others_replace(profile):
    assert flagged(profile, ASYNC, f"{STEPS}=400") == []
    for name in (TRAINER, ONE_STEP):
        assert flagged(profile, name, f"{STEPS}=400") == [("overwritten-key", "warning", STEPS)]
    length = "trainer.total_training_steps"
    assert flagged(profile, ASYNC, f"{length}=400") == [("dead-key", "warning", length)]


@pytest.mark.parametrize("profile", between("0.6.1"))
@pytest.mark.parametrize("word", [f"{A}.optim.lr_scheduler_type=cosine", f"{A}.optim.lr_warmup_steps_ratio=0.1"])
def test_its_schedule_needs_that_count(profile, word):
    def is_missed(name, *words):
        job = load_job(None, [*BASE["verl"], word, *words], profile=profile, module=module_in(profile, name))
        return any(found.code == "missing-value" and STEPS in found.keys for found in job.diagnostics)

    assert (is_missed(ASYNC), is_missed(ASYNC, f"{STEPS}=400"), is_missed(ONE_STEP)) == (True, False, False)


def test_it_may_be_started_by_its_path_or_through_a_module_of_ones_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = f"verl.experimental.{ASYNC}"
    script = command(f"{STEPS}=400", module=module)
    by_path = script.replace(f"-m {module}", f"{module.replace('.', '/')}.py")
    own = f"from {module} import main\n\nif __name__ == '__main__':\n    main()\n"
    write(".", {"path.sh": by_path, "own.sh": script.replace(module, "mine"), "mine.py": own})
    for name in ("path.sh", "own.sh"):
        job = load_job(name, profile="verl-0.9.0")
        assert job.configs
        assert "overwritten-key" not in [found.code for found in job.diagnostics]


@pytest.mark.parametrize("profile", between("0.7.1"))
@pytest.mark.parametrize("name", [ASYNC, ONE_STEP])
def test_a_separate_rollout_takes_its_gpus_from_the_top_level(profile, name):
    assert flagged(profile, name, f"++{R}.nnodes=3") == [("overwritten-key", "warning", f"{R}.nnodes")]


@pytest.mark.parametrize(
    ("profile", "name", "copies"),
    [
        ("verl-0.7.1", TRAINER, True),
        ("verl-0.7.1", ASYNC, False),
        ("verl-0.8.0", SYNC, False),
        ("verl-0.8.0", ASYNC, True),
        ("verl-0.9.0", TRAINER, False),
        ("verl-0.9.0", ASYNC, True),
        ("verl-0.9.0", ONE_STEP, False),
    ],
)
def test_only_some_modules_copy_the_older_reward_keys(profile, name, copies):
    found = flagged(profile, name, "custom_reward_function.path=/a.py", "reward.custom_reward_function.path=/b.py")
    assert (("overwritten-key", "warning", "reward.custom_reward_function.path") in found) == copies
