import json
import shutil
from pathlib import Path

import pytest

from verlc.lint.registry import known_codes
from verlc.tools.explain import glossary
from verlc.tools.explain.stock import is_field
from verlc.upstream.profiles import load_profile, profile_ids
from verlc.upstream.profiles.index import index_of

EXAMPLE_KEYS = json.loads(Path(__file__).with_name("example_keys.json").read_text(encoding="utf-8"))
"""Every key that upstream's examples set, in any bundled release."""
ACTOR = "actor_rollout_ref.actor"


@pytest.fixture
def explain(verlc):
    def about(*words):
        result = verlc("explain", "--json", *words)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return about


def changes(about):
    return [(change["release"], change["kind"]) for change in about["history"]]


def test_rules_lists_every_code(verlc):
    listed = json.loads(verlc("rules", "--json").stdout)["rules"]
    assert [rule["code"] for rule in listed] == known_codes()
    assert [line.split()[:2] for line in verlc("rules").stdout.splitlines()] == [
        [rule["code"], rule["severity"]] for rule in listed
    ]


def test_a_rule_is_shown_with_its_examples(verlc, explain):
    about = explain("crlf-line-endings")
    assert (about["kind"], about["severity"]) == ("rule", "error")
    assert about["failing"]["files"][0]["saved_with"] == ["crlf"]
    text = verlc("explain", "crlf-line-endings").stdout
    assert "run.sh, saved with CRLF line endings:" in text
    assert "```" not in text


@pytest.mark.parametrize(
    ("subject", "help"),
    [
        ("unknwn-key", "did you mean `unknown-key`?"),
        ("total_epoch", "did you mean `total_epochs`?"),
        ("trainer.total_epoch", "did you mean `trainer.total_epochs`?"),
        ("lr", f"{ACTOR}.optim.lr  (verl)"),
        ("lr", "worker.critic.optim.lr  (easyr1)"),
        ("trainer", "verlc profiles show"),
        ("", "verlc profiles show"),
        ("*-*", "`verlc rules` lists the codes"),
        ("a." * 2000, "verlc profiles show"),
    ],
    ids=lambda text: text[:20],
)
def test_what_names_no_one_thing_is_refused_with_help(verlc, subject, help):
    result = verlc("explain", subject, "--json")
    assert result.exit_code == 2
    assert help in json.loads(result.stdout)["error"]["help"]


@pytest.mark.parametrize(
    ("subject", "key"),
    [
        (f"++{ACTOR}.optim.lr=1e-6", f"{ACTOR}.optim.lr"),
        ("ppo_mini_batch_size", f"{ACTOR}.ppo_mini_batch_size"),
        ("rollout.n", "actor_rollout_ref.rollout.n"),
        ("rollout_batch_size: 512", "data.rollout_batch_size"),
        ("ray_init.num_cpus", "ray_init.num_cpus"),
        ("use_fire_sampling", "actor_rollout_ref.rollout.use_fire_sampling"),
    ],
)
def test_ways_to_name_a_key(explain, subject, key):
    assert explain(subject)["key"] == key


def test_a_value_is_never_repeated(verlc):
    for key in ("ray_kwargs.ray_init.runtime_env.env_vars.WANDB_API_KEY", "no.such.key"):
        assert "hunter2" not in verlc("explain", f"+{key}=hunter2").output


def test_the_profile_chooses_the_release_and_the_system(explain):
    key = "actor_rollout_ref.rollout.max_num_seqs"
    assert [explain(key, "--profile", name)["default"] for name in ("verl-0.8.0", "verl-0.9.0")] == [1024, 256]
    assert [explain("total_epochs", "--profile", name)["default"] for name in ("verl", "easyr1")] == [30, 15]


def test_a_default_names_what_it_follows(explain):
    about = explain("critic.ppo_mini_batch_size", "--profile", "verl-0.9.0")
    assert (about["default"], about["follows"]) == (256, [f"{ACTOR}.ppo_mini_batch_size"])
    assert about["unit"] == "prompts, over all GPUs"
    assert ("verl-0.5.0", "default") in changes(explain("critic.strategy"))


def test_choices_are_the_releases_own(explain):
    old, new = (explain(f"{ACTOR}.loss_agg_mode", "--profile", name) for name in ("verl-0.5.0", "verl-0.9.0"))
    assert set(new["choices"]) - set(old["choices"]) == {"token-sum"}
    assert {("verl-0.9.0", "choices"), ("verl-0.8.0", "meaning")} <= set(changes(new))
    assert explain("critic.strategy")["choices"] == []


def test_history_is_the_same_under_either_name(explain):
    old, new = explain("ray_init.num_cpus"), explain("ray_kwargs.ray_init.num_cpus")
    assert changes(old) == changes(new) == [("verl-0.6.1", "renamed")]
    assert old["absence"] == "it was renamed to `ray_kwargs.ray_init.num_cpus` in verl-0.6.1"
    assert (old["in_defaults"], new["in_defaults"]) == (False, True)


def test_history_of_a_key_that_came_and_went(explain):
    assert changes(explain("trainer.use_legacy_worker_impl")) == [("verl-0.5.0", "added"), ("verl-0.8.0", "removed")]


def test_a_dead_key_names_the_live_one(explain):
    about = explain("custom_reward_function.path", "--profile", "verl-0.9.0")
    assert about["caveat"]["code"] == "dead-key"
    assert "`reward.custom_reward_function.path`" in about["caveat"]["text"]
    assert ("verl-0.9.0", "dead") in changes(about)
    assert explain("custom_reward_function.path", "--profile", "verl-0.8.0")["caveat"] is None


def test_where_a_key_exists(explain):
    assert explain(f"{ACTOR}.megatron.use_mbridge", "--profile", "verl-0.9.0")["only_for"] == ["megatron"]
    assert explain("data.pad_mode", "--profile", "verl-0.9.0")["only_for"] == ["verl.trainer.sft_trainer"]
    added = "data.apply_chat_template_kwargs.enable_thinking"
    assert explain(added, "--profile", "verl-0.9.0")["absence"] == "add it with `+`"
    assert "+" not in explain(added, "--profile", "verl-0.4.1")["absence"]


def test_twins_go_both_ways(explain):
    twin = explain("worker.actor.clip_ratio_high")["twin"]
    assert [(key["key"], key["default"]) for key in twin["keys"]] == [(f"{ACTOR}.clip_ratio_high", 0.2)]
    back = explain(f"{ACTOR}.clip_ratio_high")["twin"]
    assert (back["keys"][0]["default"], back["trap"]) == (0.3, twin["trap"])
    assert explain("data.format_prompt")["twin"]["keys"] == []


def test_a_key_as_text(verlc):
    text = verlc("explain", "worker.actor.clip_ratio_high").stdout
    assert "default   `0.3`\n" in text
    assert f"twin      `{ACTOR}.clip_ratio_high`" in text
    assert max(map(len, text.splitlines())) <= 100


def test_a_forks_own_key_has_facts_and_no_description(verlc, verl_source):
    shutil.copytree(verl_source / "verl", "fork/verl")
    config = Path("fork/verl/trainer/config/ppo_trainer.yaml")
    config.write_text(config.read_text(encoding="utf-8") + "\ncurriculum:\n  lessons: 3\n", encoding="utf-8")
    text = verlc("explain", "lessons", "--profile", "fork").stdout
    assert text.startswith("curriculum.lessons (verl-0.9.0+fork)\n\nverlc has no description of this key.")
    assert "default   `3`" in text


@pytest.mark.parametrize("system", EXAMPLE_KEYS)
def test_every_key_of_upstreams_examples_is_described(system):
    assert [key for key in EXAMPLE_KEYS[system] if not glossary.entry_for(key, system)] == []


@pytest.mark.parametrize("stride", [40, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("system", EXAMPLE_KEYS)
def test_the_examples_keys_are_explained(verlc, system, stride):
    for key in EXAMPLE_KEYS[system][::stride]:
        results = (verlc("explain", key, "--profile", name) for name in profile_ids(system))
        result = next(result for result in results if result.exit_code == 0)
        assert result.stdout.partition(" ")[0].endswith(key), result.output
        assert "no description" not in result.stdout


@pytest.mark.parametrize("system", EXAMPLE_KEYS)
def test_no_key_is_described_twice(system):
    own = [entry for entry in glossary.entries(system) if not entry.is_map]
    meanings = {key: {entry.meaning for entry in own if entry.covers(key)} for key in EXAMPLE_KEYS[system]}
    assert [key for key in meanings if len(meanings[key]) > 1] == []


def test_twins_and_notes_name_what_exists():
    def is_known(key, system):
        is_listed = key in index_of(system).keys or glossary.entry_for(key, system)
        return is_listed or is_field(key, load_profile(system))

    for key, pair in glossary.twin_rows():
        assert is_known(key, "easyr1"), key
        assert all(is_known(twin, "verl") for twin in pair.keys), pair
    for note in glossary._read("across")["notes"]:
        system = note["release"].partition("-")[0]
        assert note["release"] in profile_ids(system)
        assert set(note["keys"]) <= set(index_of(system).keys)
