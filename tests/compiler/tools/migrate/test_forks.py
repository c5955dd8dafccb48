"""A job that leaves its fork behind is never said to stay the same."""

import json
import shutil
from pathlib import Path

import pytest

from tests.compiler.cli.jobs import write_script
from tests.compiler.tools.migrate.jobs import Answer
from tests.compiler.upstream.profiles.trees import copy_of, edit

TRAINER = "trainer/ppo/ray_trainer.py"


@pytest.fixture(scope="module")
def fork(verl_source, tmp_path_factory):
    root = copy_of(verl_source, tmp_path_factory.mktemp("fork"))
    sections = "\nbonus: {enable: true}\nspare: {enable: false, weight: 2}\ntrainer:\n"
    edit(root, "trainer/config/ppo_trainer.yaml", "\ntrainer:\n", sections)
    reads = "\ndef mine(config):\n    return config.bonus.enable, config.trainer.get('boost')\n\nclass RayPPOTrainer"
    edit(root, TRAINER, "\nclass RayPPOTrainer", reads)
    return root


def moved(verlc, source, *words, to="verl-0.9.1"):
    return Answer(verlc("migrate", "--json", "--profile", source, "--to", to, write_script(*words), "--write"))


@pytest.mark.parametrize(
    ("words", "key", "action"),
    [
        (["bonus.enable=true"], "bonus.enable", "removed"),
        ([], "bonus.enable", "noted"),
        (["bonus.enable=false", "+trainer.boost=2"], "trainer.boost", "kept"),
    ],
)
def test_a_feature_of_the_fork_that_is_on_stops_the_migration(verlc, fork, words, key, action):
    answer = moved(verlc, fork, *words)
    assert (answer.status, answer.document["written"], answer.fate(key)) == (1, False, ("unsupported", action))


def test_one_that_is_off_does_not_and_the_code_is_named(verlc, fork):
    answer = moved(verlc, fork, "bonus.enable=false")
    assert answer.status == 0
    assert {answer.fate(key)[0] for key in ("bonus.enable", "spare.weight", "fork")} == {"approximate"}
    assert TRAINER in answer.fields["fork"]["reason"]


def test_nothing_is_lost_on_the_way_to_the_same_fork(verlc, fork):
    answer = moved(verlc, fork, "bonus.enable=true", to=fork)
    assert (answer.status, {field["class"] for field in answer.fields.values()}) == (0, {"exact"})


@pytest.mark.slow
def test_a_fork_that_only_edits_code_differs_from_its_release(verlc, verl_source):
    edit(copy_of(verl_source, Path()), "utils/reward_score/gsm8k.py", "score=1.0", "score=2.0")
    shutil.copy(write_script(), "old.sh")
    result = verlc("migrate", "run.sh", "--to", "verl-0.9.0")
    assert ("gsm8k.py" in result.stderr, "not train quite the same" in result.stderr) == (True, True)
    learned = json.loads(verlc("diff", "--json", "old.sh", "run.sh", "--profile-b", "verl-0.9.0").stdout)["learned"]
    assert [(found["key"], found["a"]) for found in learned] == [("fork", "verl/utils/reward_score/gsm8k.py")]
    assert verlc("diff", "--strict", "old.sh", "run.sh").exit_code == 0
