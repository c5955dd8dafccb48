"""`diff` finds a difference after a migration exactly if `migrate` said that the run would differ."""

import json
import shutil
from pathlib import Path

import pytest

from tests.compiler.cli.jobs import VERL_WORDS, write_script
from tests.compiler.tools.migrate.jobs import ACTOR, ROLLOUT, fixed_batches, migrate

FILTER = "data.filter_overlong_prompts=true"
PLAIN = [*VERL_WORDS, FILTER, f"{ACTOR}.loss_agg_mode=seq-mean-token-mean"]
NORMED = f"{ACTOR}.loss_agg_mode=seq-mean-token-sum-norm"


@pytest.mark.parametrize(
    ("source", "target", "words", "differs"),
    [
        ("0.5.0", "0.9.1", [*VERL_WORDS, FILTER], True),
        ("0.5.0", "0.9.1", [*fixed_batches(4), FILTER], True),
        ("0.5.0", "0.9.1", [*fixed_batches(1), FILTER], False),
        ("0.5.0", "0.9.1", PLAIN, False),
        ("0.5.0", "0.9.1", [*PLAIN, "reward_model.reward_manager=prime"], True),
        ("0.5.0", "0.9.1", [*PLAIN, "reward_model.enable=true", "reward_model.model.path=org/judge"], True),
        ("0.6.1", "0.7.0", [*PLAIN, f"+{ROLLOUT}.repetition_penalty=1.1"], True),
        ("0.7.0", "0.7.1", [*fixed_batches(4), FILTER, NORMED], True),
        ("0.7.0", "0.7.1", [*fixed_batches(1), FILTER, NORMED], False),
        ("0.7.1", "0.8.0", [*PLAIN, "algorithm.adv_estimator=gae"], True),
        ("0.8.0", "0.7.1", VERL_WORDS, True),
        ("0.8.0", "0.7.1", PLAIN, False),
        ("0.8.0", "0.9.1", PLAIN, False),
    ],
)
def test_they_agree_in_both_directions(verlc, source, target, words, differs):
    # The built-in scorers of 0.9.1 differ on some data, of which the next test says more.
    Path("own.py").write_text("def compute_score(*given, **named):\n    return 0\n")
    own = [f"{'reward.' * (source == '0.8.0')}custom_reward_function.path=own.py"] * (target == "0.9.1" and not differs)
    shutil.copy(write_script(base=[*words, *own], name="old.sh"), "new.sh")
    answer = migrate(verlc, source, target, "new.sh", "--write")
    assert (answer.status, any(field["class"] == "approximate" for field in answer.fields.values())) == (0, differs)
    sides = [("old.sh", f"verl-{source}"), ("new.sh", f"verl-{target}")]
    for (a, first), (b, second) in (sides, sides[::-1]):
        assert verlc("diff", "--strict", a, b, "--profile-a", first, "--profile-b", second).exit_code == differs


@pytest.mark.parametrize(
    ("source", "target", "data", "option"),
    [
        ("0.9.0", "0.9.1", "DAPO", "dapo_reads_box"),
        ("0.9.1", "0.9.0", "DAPO", "dapo_reads_box"),
        ("0.5.0", "0.9.1", "DAPO", "dapo_reads_box"),
        ("0.4.1", "0.5.0", "GSM8K", "gsm8k_reads_all"),
        ("0.5.0", "0.4.1", "GSM8K", "gsm8k_reads_all"),
    ],
)
def test_both_say_that_a_built_in_scorer_changed(verlc, source, target, data, option):
    shutil.copy(write_script(base=PLAIN, name="old.sh"), "new.sh")
    fields = migrate(verlc, source, target, "new.sh", "--write").fields.values()
    assert [field["class"] for field in fields if data in field["reason"]] == ["approximate"]
    result = verlc("diff", "--strict", "old.sh", "new.sh", f"--profile-a=verl-{source}", f"--profile-b=verl-{target}")
    assert (result.exit_code, option in result.stdout) == (1, True)


@pytest.mark.parametrize(("first", "line"), [("#!/bin/bash", 1), ("set -e", 0)])
def test_an_edited_script_names_its_new_release(verlc, first, line):
    migrate(verlc, "0.5.0", "0.9.0", write_script(before=first), "--write")
    assert Path("run.sh").read_text().splitlines()[line] == "# verlc: profile=verl-0.9.0"
    (profile,) = json.loads(verlc("lint", "--json", "run.sh").stdout)["inputs"][0]["profiles"]
    assert (profile["id"], profile["guessed"]) == ("verl-0.9.0", False)
