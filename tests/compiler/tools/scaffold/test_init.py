"""`verlc init`: every script that it writes is clean, and every option reaches the trainer."""

import json
import os
from itertools import chain, cycle, product
from pathlib import Path

import pytest

from tests.compiler.tools.migrate.jobs import verdicts_of_verl
from tests.compiler.tools.plan.releases import RELEASES
from tests.compiler.tools.scaffold.scripts import calls_of, shellcheck
from verlc.tools.scaffold.parts import ALGORITHMS
from verlc.upstream.profiles import profile_ids

OPTIONS = [
    ([], ["--lora-rank", "16"]),
    ([], ["--vision"]),
    ([], ["--logger", "wandb", "--logger", "tensorboard"]),
    ([], ["--resume", "never"], ["--resume", "/cluster/checkpoints/global_step_20"]),
]
# These bear on none of the others, so they take turns.
SETUPS = [
    [],
    ["--gpus-per-node", "1"],
    ["--reward", "/cluster/r.py"],
    ["--gpus-per-node", "6", "--nodes", "3", "--reward", "/cluster/r.py:f"],
]
EVERY_COMBINATION = [list(chain(*options, setup)) for options, setup in zip(product(*OPTIONS), cycle(SETUPS))]
LEAST_AND_MOST = [
    EVERY_COMBINATION[0],
    EVERY_COMBINATION[-1],
    ["--lora-rank", "8", "--gpus-per-node", "1", "--resume", "never"],
]
REFUSED = {
    "verl-0.8.0": {"dapo"},
    "verl-0.7.1": {"dapo", "remax"},
    "verl-0.7.0": {"remax"},
    "verl-0.6.1": {"cispo", "sapo"},
    "verl-0.5.0": {"gspo", "cispo", "sapo"},
    "verl-0.4.1": {"gspo", "cispo", "sapo"},
    "easyr1-b44b311": {"ppo", "remax"},
    "easyr1-0.3.2": {"ppo", "gspo", "cispo", "sapo"},
}
ODD_TEXTS = [
    "a b,c",
    "it's",
    "$(touch hacked)`touch hacked`",
    '${oc.env:HOME}\\${x}"',
    "null",
    "1e3",
    "~/\u201cé\u201d #!",
]


def is_refused(profile, algorithm, options):
    has_lora = "--lora-rank" in options
    no_adapters = profile == "easyr1-0.3.2" or (profile == "verl-0.4.1" and "--vision" in options)
    return algorithm in REFUSED.get(profile, ()) or (has_lora and no_adapters)


def config_of(verlc, *options):
    assert verlc("init", "--out", "run.sh", "--overwrite", *options).exit_code == 0
    return json.loads(verlc("resolve", "--json", "run.sh").stdout)["launches"][0]["config"]


@pytest.mark.parametrize("profile", RELEASES)
@pytest.mark.parametrize(
    "combinations", [LEAST_AND_MOST, pytest.param(EVERY_COMBINATION, marks=pytest.mark.slow)], ids=["some", "all"]
)
def test_every_script_is_clean_or_refused(verlc, profile, combinations):
    scripts = []
    for number, (algorithm, options) in enumerate(product(ALGORITHMS, combinations)):
        result = verlc("init", "--profile", profile, "--algorithm", algorithm, *options, "--out", f"{number}.sh")
        assert result.exit_code == is_refused(profile, algorithm, options), (algorithm, options, result.stderr)
        if result.exit_code:
            assert "these profiles can" in result.stderr
        else:
            scripts.append(f"{number}.sh")
    linted = verlc("lint", "--strict", *scripts)
    assert linted.exit_code == 0, linted.stdout
    assert f"profile: {profile}," in linted.stdout
    assert shellcheck(*scripts) == ""


@pytest.mark.slow
@pytest.mark.parametrize(
    "release",
    [name.removeprefix("verl-") for name in profile_ids("verl")],
)
def test_verl_accepts_each_algorithm(verlc, verl_release, release):
    results = [
        verlc("init", "--json", "--profile", f"verl-{release}", "--algorithm", algorithm, *options)
        for algorithm, options in product(ALGORITHMS, LEAST_AND_MOST)
    ]
    answers = [json.loads(result.stdout) for result in results if result.exit_code == 0]
    jobs = [answer["argv"] for answer in answers if answer["module"] == "verl.trainer.main_ppo"]
    assert len(jobs) >= 10
    assert verdicts_of_verl(verl_release(release), jobs) == [None] * len(jobs)


def test_verl_accepts_the_default_script(verlc, verl_release):
    argv = json.loads(verlc("init", "--json", "--profile", "verl-0.9.0").stdout)["argv"]
    assert verdicts_of_verl(verl_release("0.9.0"), [argv]) == [None]


@pytest.mark.parametrize(
    ("options", "key", "value"),
    [
        ("--algorithm PPO --model org/big", "critic.model.path", "org/big"),
        ("--algorithm reinforce++", "algorithm.adv_estimator", "reinforce_plus_plus"),
        ("--algorithm dapo", "algorithm.filter_groups.enable", True),
        ("--algorithm cispo", "actor_rollout_ref.actor.policy_loss.loss_mode", "cispo"),
        ("--gpus-per-node 6", "trainer.n_gpus_per_node", 6),
        ("--gpus-per-node 6 --nodes 3", "actor_rollout_ref.actor.ppo_mini_batch_size", 72),
        ("--vision --model Qwen/Qwen3-VL-4B-Instruct", "data.image_patch_size", 16),
        ("--profile verl-0.7.1", "actor_rollout_ref.actor.use_dynamic_bsz", False),
        ("--nodes 2", "trainer.nnodes", 2),
        ("--lora-rank 16", "actor_rollout_ref.model.lora_rank", 16),
        ("--vision --lora-rank 4", "actor_rollout_ref.model.exclude_modules", ".*visual.*"),
        ("--vision", "actor_rollout_ref.model.path", "Qwen/Qwen2.5-VL-3B-Instruct"),
        ("--logger wandb --logger console", "trainer.logger", ["console", "wandb"]),
        ("--resume never", "trainer.resume_mode", "disable"),
        ("--resume /c/global_step_2", "trainer.resume_from_path", "/c/global_step_2"),
        ("--dataset /c/a.parquet", "data.train_files", "/c/a.parquet"),
        ("--eval-dataset /c/b.parquet", "data.val_files", "/c/b.parquet"),
        ("--reward /c/r.py:score", "reward.custom_reward_function.name", "score"),
        ("--reward /c/r.py --profile verl-0.5.0", "custom_reward_function.path", "/c/r.py"),
        ("--name first", "trainer.experiment_name", "first"),
        ("--profile easyr1 --lora-rank 16", "worker.actor.model.lora.rank", 16),
        ("--profile easyr1 --algorithm gspo", "worker.actor.loss_type", "gspo_token"),
        ("--profile easyr1 --resume never", "trainer.find_last_checkpoint", False),
    ],
)
def test_an_option_reaches_the_config(verlc, options, key, value):
    assert config_of(verlc, *options.split())[key] == value


@pytest.mark.parametrize("profile", ["verl", "easyr1"])
@pytest.mark.parametrize("text", ODD_TEXTS)
def test_users_text_stays_text(verlc, profile, text):
    assert config_of(verlc, "--profile", profile, "--name", text)["trainer.experiment_name"] == text
    (call,) = calls_of("run.sh", "trainer.nnodes=1")
    argv = json.loads(verlc("init", "--json", "--profile", profile, "--name", text).stdout)["argv"]
    assert call["words"][2:] == [*(word.replace("__UNKNOWN_HOME__", "/home/me") for word in argv), "trainer.nnodes=1"]
    assert not Path("hacked").exists()
    assert shellcheck("run.sh") == ""


def test_out_is_executable_and_replaced_only_when_asked(verlc):
    assert verlc("init", "--out", "run.sh").stdout == ""
    assert os.access("run.sh", os.X_OK)
    assert verlc("init", "--out", "run.sh", "--algorithm", "rloo").exit_code == 1
    assert Path("run.sh").read_text() == verlc("init").stdout
    verlc("init", "--out", "run.sh", "--algorithm", "rloo", "--overwrite")
    assert "RLOO" in Path("run.sh").read_text()


@pytest.mark.parametrize(
    ("options", "status", "says"),
    [
        (["--logger", "wand"], 1, "wandb"),
        (["--profile", "verl-0.5.0", "--algorithm", "gspo"], 1, "verl-0.6.1"),
        (["--name", "two\nlines"], 2, "--name"),
        (["--model", ""], 2, "--model"),
        (["--gpus-per-node", "0"], 2, "--gpus-per-node"),
        (["--profile", "verl-7"], 2, "choose from"),
    ],
)
def test_bad_input(verlc, options, status, says):
    result = verlc("init", "--out", "run.sh", *options)
    assert (result.exit_code, says in result.stderr, Path("run.sh").exists()) == (status, True, False)
