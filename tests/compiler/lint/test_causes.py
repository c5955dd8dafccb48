from pathlib import Path

import pytest

from tests.compiler.cli.jobs import answer, write_script
from tests.compiler.frontend.discover.test_repositories import BASE

PINNED = ("--profile", "verl-0.9.0")
REWARD_MODEL = ["reward_model.nnodes=2", "reward_model.model.path=a/b", "reward_model.enable_resource_pool=True"]


def shown(verlc, *words):
    found = answer(verlc("lint", "--json", *PINNED, *words))["diagnostics"]
    return [(each["severity"], each["keys"]) for each in found if each["keys"] != ["reward_model.enable"]]


@pytest.mark.parametrize(("switch", "severity"), [([], "warning"), (["reward_model.enable=False"], "info")])
def test_a_section_that_is_off_gives_one_finding(verlc, switch, severity):
    write_script(*switch, *REWARD_MODEL)
    assert shown(verlc, "run.sh") == [(severity, [word.partition("=")[0] for word in REWARD_MODEL])]
    assert verlc("lint", "run.sh", *PINNED, "--strict").exit_code == (severity == "warning")


def test_a_key_that_acts_without_the_section_stays_apart(verlc):
    write_script("reward_model.enable=False", *REWARD_MODEL, "reward_model.reward_manager=dapo")
    assert shown(verlc, "run.sh")[1:] == [("warning", ["reward_model.reward_manager"])]


def test_each_key_of_a_merged_finding_is_fixed(verlc):
    write_script(*REWARD_MODEL)
    verlc("lint", "run.sh", *PINNED, "--fix", "--unsafe-fixes")
    assert Path("run.sh").read_text().count(" reward.reward_model.") == len(REWARD_MODEL)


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
