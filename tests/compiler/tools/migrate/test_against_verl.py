"""Migrated commands against real Hydra and verl's own checks, and the overlays against the releases' sources."""

import json
import re
from itertools import permutations

import pytest

from tests.checkouts import checkout
from tests.compiler.cli.jobs import VERL_WORDS, write_script
from tests.compiler.tools.migrate.jobs import ACTOR, PPO, ROLLOUT, fixed_batches, migrate, verdicts_of_verl
from verlc.tools.corpus.manifest import manifest_path, read_manifest
from verlc.tools.corpus.verdicts import HOME, inside
from verlc.tools.migrate.launch import BLOCKING
from verlc.upstream.profiles import profile_ids

RELEASES = [name.removeprefix("verl-") for name in profile_ids("verl")]
MEGATRON = ["--config-name=ppo_megatron_trainer", *fixed_batches(2)]
OLD_WORDS = [
    "critic.model.fsdp_config.param_offload=true",
    "reward_model.sandbox_fusion.max_concurrent=8",
    f"{ACTOR}.optim.warmup_style=cosine",
    "ray_init.num_cpus=64",
    "+data.seed=3",
]


@pytest.mark.parametrize(
    "target", ["0.9.0", *(pytest.param(name, marks=pytest.mark.slow) for name in RELEASES if name != "0.9.0")]
)
def test_verl_accepts_the_migrated_commands(verlc, verl_release, target):
    sources = RELEASES if target != "0.9.0" else ["0.5.0", "0.9.1"]
    jobs = [
        ("0.5.0", PPO + OLD_WORDS),
        *((source, job) for source in sources for job in (PPO, fixed_batches(1), MEGATRON)),
    ]
    answers = [migrate(verlc, source, target, "--", *job) for source, job in jobs]
    assert [answer.status for answer in answers] == [0] * len(jobs)
    unmigrated, *verdicts = verdicts_of_verl(verl_release(target), [jobs[0][1], *(answer.argv for answer in answers)])
    assert verdicts == [None] * len(jobs)
    assert (unmigrated is None) == (target in ("0.4.1", "0.5.0"))


@pytest.mark.parametrize(("source", "target"), [pair for pair in permutations(RELEASES, 2) if "0.7.1" in pair])
def test_a_round_trip_keeps_the_config(verlc, source, target):
    def config(words):
        resolved = verlc("resolve", "--json", "--profile", f"verl-{source}", "--", *words)
        return json.loads(resolved.stdout)["launches"][0]["config"]

    words = [*VERL_WORDS, f"{ACTOR}.optim.lr=3e-6"]
    back = migrate(verlc, target, source, "--", *migrate(verlc, source, target, "--", *words).argv)
    before, after = config(words), config(back.argv)
    # These have no counterpart on the way, and come back as what the other release does.
    expected = {"data.seed", f"{ROLLOUT}.seed", "trainer.use_v1", "trainer.use_legacy_worker_impl"}
    expected |= {f"{ROLLOUT}.enforce_eager"} if "0.4.1" in (source, target) else set()
    assert {key for key in before if before[key] != after[key]} <= expected


def migrate_examples(verlc, checkout, source, paths):
    """Each script's answer. It has migrated if nothing is lost and lint finds no error under the target."""
    with inside(checkout):
        answers = {path: migrate(verlc, source, "0.9.0", path, "--env", f"HOME={HOME}") for path in paths}
    for path, answer in answers.items():
        reasons = [field["reason"] for field in answer.fields.values() if field["class"] in BLOCKING]
        assert bool(reasons) == bool(answer.status), path
    return answers


def test_a_tiny_checkout(verlc, tmp_path):
    paths = [write_script(*OLD_WORDS, base=PPO), write_script("data.sampler.class_name=Mine", name="own.sh")]
    answers = migrate_examples(verlc, tmp_path, "0.5.0", paths)
    assert [answer.status for answer in answers.values()] == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["0.5.0", "0.7.1"])
def test_nine_in_ten_examples_migrate_and_start(verlc, verl_source, source):
    root = checkout(f"verl-{source}")
    examples = read_manifest(manifest_path(f"verl-{source}")).examples
    paths = [example.path for example in examples if example.lint == "passes" and example.path.startswith("examples/")]
    migrated = [answer for answer in migrate_examples(verlc, root, source, paths).values() if answer.status == 0]
    assert len(migrated) >= 0.9 * len(paths)

    stock = [words for answer in migrated if (words := for_the_oracle(answer))]
    print(f"{len(migrated)} of {len(paths)} migrate; {len(stock)} go on to verl's own checks")
    assert len(stock) > len(paths) / 2
    assert [error for error in verdicts_of_verl(verl_source, stock) if error] == []


def for_the_oracle(answer):
    """The words of a launch of the stock trainer that needs no config file of its own, and has no unknown number."""
    flags = " ".join(word for word in answer.argv if word.startswith("--"))
    is_stock = re.fullmatch(r"(--config-path=config )?(--config-name=ppo_(megatron_)?trainer(\.yaml)?)?", flags)
    if is_stock and answer.document["launches"][0]["module"] == "verl.trainer.main_ppo":
        words = [word for word in answer.argv if "=" in word and not word.startswith("--")]
        # A model that is left blank for the user, or a profiler that is not installed, stops verl on any release.
        if not any(re.search(r"(?<!_name)=__UNKNOWN_\w+$|model\.path=$|tool=nsys", word) for word in words):
            return ["model_engine=megatron"] * ("megatron" in flags) + words
    return None
