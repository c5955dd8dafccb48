"""The equal upstream commands of a dry run."""

import json
import shlex

import pytest

from counting.shapes import write_model
from tests.compiler.tools.plan.releases import RELEASES
from verlc.core.errors import VerlcError
from verlc.tools.flags.backends import support
from verlc.tools.flags.losses import LOSSES
from verlc.tools.flags.request import Flags
from verlc.tools.flags.training_job import compile_job
from verlc.tools.translate import translate_recipe
from verlc.upstream.profiles import load_profile


def test_the_commands_have_the_flags_values(verlc, dry_run):
    words = ["--model", "my model; $(x)", "--loss", "cispo", "--loss-config", '{"clip_low_threshold": 0.7}']
    verl, easyr1 = dry_run(*words)["commands"]
    page = verlc("train", "--dry-run", *words).stdout.splitlines()
    for equal, worker, path in [
        (verl, "actor_rollout_ref", "model.path"),
        (easyr1, "worker", "actor.model.model_path"),
    ]:
        assert {equal["command"], *equal["before"]} <= set(page)
        assert shlex.split(equal["command"])[3:] == equal["argv"]
        resolved = verlc("resolve", "--json", "--profile", equal["profile"], "--", *equal["argv"])
        config = json.loads(resolved.stdout)["launches"][0]["config"]
        assert (config[f"{worker}.actor.clip_ratio_low"], config[f"{worker}.{path}"]) == (0.3, "my model; $(x)")
    assert verl["before"][0].startswith("verlc data convert")


def test_a_system_that_lacks_the_loss_says_so(dry_run):
    verl, easyr1 = dry_run("--model", "m", "--loss", "dppo")["commands"]
    assert "loss_mode=dppo_tv" in verl["command"]
    assert (easyr1["command"], "has no `dppo` loss" in easyr1["notes"][0]) == (None, True)


def test_a_chosen_release_gets_its_own_command_and_plan(dry_run, refusal):
    plan = dry_run("--model", write_model("tiny"), "--backend", "verl-0.7.1", "--max-steps", 3)
    assert [equal["profile"] for equal in plan["commands"]] == [plan["profile"]] == ["verl-0.7.1"]
    assert (plan["memory"]["basis"], plan["actor_updates"]) == ("estimate", 3)
    assert "cannot express `model.lora`" in refusal("--backend", "easyr1-0.3.2", status=1)


@pytest.mark.parametrize("profile", RELEASES)
def test_the_table_agrees_with_the_translator(profile):
    def translates(loss):
        try:
            return bool(
                translate_recipe(compile_job(None, Flags("m", loss=loss.name, lora_rank=0)).recipe, profile).command()
            )
        except VerlcError:
            return False

    losses = [loss for loss in LOSSES if not loss.has_critic]
    assert list(filter(translates, losses)) == [loss for loss in losses if support(loss, load_profile(profile)).runs]
