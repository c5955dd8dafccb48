import re
from pathlib import Path

import pytest

from tests.compiler.cli.jobs import answer, write_script
from tests.compiler.frontend.discover.test_repositories import BASE

PINNED = ("--profile", "verl-0.9.0")
UPSTREAM = "git+https://github.com/volcengine/verl.git"
REWARD_MODEL = "strategy: fsdp, max_length: 100, nnodes: 2, enable_resource_pool: true, model: {path: a/b}"


def shown(verlc, *words):
    found = answer(verlc("lint", "--json", *PINNED, *words))["diagnostics"]
    return [(each["severity"], each["keys"]) for each in found if each["severity"] != "info"]


@pytest.mark.parametrize(("more", "keys"), [("", []), (", reward_manager: dapo", ["reward_model.reward_manager"])])
def test_a_section_that_is_off_warns_only_of_what_acts_without_it(verlc, more, keys):
    Path("job.yaml").write_text(f"{BASE}reward_model: {{enable: false, {REWARD_MODEL}{more}}}\n")
    assert shown(verlc, ".") == [("warning", [key]) for key in keys]
    assert verlc("lint", ".", *PINNED, "--strict").exit_code == len(keys)


def test_the_same_section_warns_once_it_is_on(verlc):
    Path("job.yaml").write_text(f"{BASE}reward_model: {{enable: true, {REWARD_MODEL}}}\n")
    assert ("warning", ["reward_model.nnodes"]) in shown(verlc, ".")


@pytest.mark.parametrize(("estimator", "warns"), [("gae", True), ("grpo", False)])
def test_the_estimator_turns_the_critic_on(verlc, estimator, warns):
    write_script(f"algorithm.adv_estimator={estimator}", "critic.grad_clip=0.5")
    assert (("warning", ["critic.grad_clip"]) in shown(verlc, "run.sh")) is warns


def test_each_key_of_a_merged_finding_is_fixed(verlc):
    write_script("trainr.nnodes=1", "trainr.total_epochs=2")
    assert len(shown(verlc, "run.sh")) == 1
    verlc("lint", "run.sh", *PINNED, "--fix", "--unsafe-fixes")
    assert Path("run.sh").read_text().count(" trainer.") == 2


def test_the_keys_of_a_missing_section_are_one_error_until_one_is_new(verlc):
    keys = [f"actor_rollout_ref.gadget.{name}" for name in ("colour", "size", "weight")]
    write_script(*(f"{key}=1" for key in keys[:2]))
    assert shown(verlc, "run.sh") == [("error", keys[:2])]
    assert "there is no section `actor_rollout_ref.gadget`" in verlc("lint", "run.sh").stdout
    verlc("lint", *PINNED, "--write-baseline")
    write_script(*(f"{key}=1" for key in keys))
    assert shown(verlc, "run.sh") == [("error", keys[2:])]


def test_a_file_for_another_release_gives_one_warning_and_none_for_what_is_off(verlc):
    old = "trainer: {use_legacy_worker_impl: auto, profile_steps: [1], remove_previous_ckpt_in_save: false}\n"
    Path("job.yaml").write_text(BASE + old)
    assert shown(verlc, ".", "--select", "foreign-file-key") == [
        ("warning", ["trainer.use_legacy_worker_impl", "trainer.profile_steps"])
    ]


def test_the_scripts_that_one_file_cannot_find_are_one_finding_and_several_gaps(verlc):
    write_script(before="bash train_a.sh\nbash train_b.sh\nbash train_c.sh")
    report = answer(verlc("lint", "--json", *PINNED, "."))
    (message,) = (each["message"] for each in report["diagnostics"] if each["code"] == "unchecked-script")
    assert message.endswith("likewise 2 other scripts")
    assert report["coverage"]["not_checked"] == 3


@pytest.mark.parametrize(("before", "after", "gaps"), [('eval "$SETUP"', "", 1), ("", 'eval "$CMD"', 0)])
def test_the_callers_code_leaves_a_gap_only_before_the_launch(verlc, before, after, gaps):
    write_script(before=before)
    Path("run.sh").write_text(f"{Path('run.sh').read_text()}\n{after}\n")
    assert len(answer(verlc("lint", "--json", *PINNED, "."))["coverage"]["gaps"]) == gaps


@pytest.mark.parametrize(("pin", "severity"), [("verl==0.7.1", "warning"), (f"verl @ {UPSTREAM}@61f29997f", "info")])
def test_a_commit_between_releases_may_have_the_later_ones_fix(verlc, pin, severity):
    Path("requirements.txt").write_text(pin)
    engine = ["trainer.use_legacy_worker_impl=disable", "actor_rollout_ref.actor.strategy=fsdp2"]
    write_script(*engine)
    found = answer(verlc("lint", "--json", "-v", "run.sh"))["diagnostics"]
    assert [each["severity"] for each in found if "FSDP1" in each["message"]] == [severity]


def test_a_command_that_the_project_installs_is_a_launch(verlc):
    Path("pyproject.toml").write_text('[project.scripts]\nmy-train = "verl.trainer.main_ppo:main"\n')
    write_script("trainer.nnode=2")
    Path("run.sh").write_text(re.sub(r"python3? -m verl.trainer.main_ppo", "my-train", Path("run.sh").read_text()))
    assert "python" not in Path("run.sh").read_text()
    assert shown(verlc, ".") == [("error", ["trainer.nnode"])]


def test_a_shared_script_that_refuses_to_run_alone_is_checked_with_its_caller(verlc):
    write_script(name="common.sh", before='[ "${BASH_SOURCE[0]}" != "$0" ] || { echo "source me"; exit 1; }')
    Path("train.sh").write_text("source ./common.sh\n")
    assert shown(verlc, ".") == []
    assert verlc("lint", "common.sh", *PINNED).exit_code == 1


def test_a_config_inside_a_package_is_that_packages_to_build(verlc):
    Path(".git").mkdir(exist_ok=True)
    Path("own/config").mkdir(parents=True)
    Path("own/config/job.yaml").write_text("actor_rollout_ref:\n  rollout: {name: vllm, wanted: false}\n")
    assert verlc("lint", ".", *PINNED).exit_code == 1
    Path("own/__init__.py").touch()
    assert verlc("lint", ".", *PINNED).exit_code == 0
