"""Keys across releases: the index, the renames, and how well a job fits each."""

import runpy

import pytest

from tests import ROOT
from verlc.core.files import bundled
from verlc.upstream.detect.guess import rank
from verlc.upstream.profiles import load_profile, profile_ids
from verlc.upstream.profiles.history import counterpart, explain_absence, releases_with
from verlc.upstream.profiles.index import index_of
from verlc.upstream.profiles.inherit import alternatives

ROLLOUT = "actor_rollout_ref.rollout"


def test_the_index_is_current():
    script = runpy.run_path(str(ROOT / "scripts/key_index.py"))
    is_current = script["text"]() == (bundled("profiles") / "keys.json").read_text()
    assert is_current, "run `python scripts/key_index.py`"


@pytest.mark.parametrize("name", profile_ids())
def test_each_rename_leads_from_a_real_key_to_a_real_key(name):
    profile = load_profile(name)
    index = index_of(profile.system)
    here = index.releases.index(name)
    changes = profile.release.get("changes", {})
    for change in (changes, *changes.get("earlier", {}).values()):
        assert not [key for key in alternatives(*change.get("removed", ())) if index.has(key, here)]
        for old, new in change.get("renamed", {}).items():
            assert index.has(new, here), new
            assert index.has(old, here - 1) if here else not index.has(old, here), old


@pytest.mark.parametrize(
    ("key", "name", "sentence", "twin"),
    [
        ("ray_init.num_cpus", "verl-0.9.0", "renamed to `{}` in verl-0.6.1", "ray_kwargs.ray_init.num_cpus"),
        ("critic.model.fsdp_config.fsdp_size", "verl-0.9.1", "renamed to `{}` in verl-0.8.0", "critic.fsdp.fsdp_size"),
        (f"{ROLLOUT}.skip_rollout", "verl-0.9.0", "renamed to `{}` in verl-0.9.0", "skip.rollout.enable"),
        ("skip.rollout.enable", "verl-0.7.0", "added in verl-0.9.0; here it is `{}`", f"{ROLLOUT}.skip_rollout"),
        (
            "reward.reward_manager.name",
            "verl-0.5.0",
            "added in verl-0.7.1; here it is `{}`",
            "reward_model.reward_manager",
        ),
        ("trainer.use_legacy_worker_impl", "verl-0.9.0", "removed in verl-0.8.0", None),
        ("trainer.use_legacy_worker_impl", "verl-0.4.1", "added in verl-0.5.0", None),
        ("actor_rollout_ref.actor.profile.step_end", "verl-0.9.0", "removed in verl-0.7.1", None),
        ("critic.model.fsdp_config.grad_offload", "verl-0.9.0", "removed in verl-0.3.0", None),
        (
            "critic.checkpoint.contents",
            "verl-0.8.0",
            "renamed to `{}` in verl-0.4.1",
            "critic.checkpoint.save_contents",
        ),
        ("trainer.total_episodes", "easyr1-b44b311", "renamed to `{}` in easyr1-0.3.1", "trainer.total_epochs"),
    ],
)
def test_an_absent_key_is_explained(key, name, sentence, twin):
    assert explain_absence(key, load_profile(name)) == (sentence.format(twin), twin)


@pytest.mark.parametrize("key", ["trainer.nnodes", "trainer.nodes", f"{ROLLOUT}.engine_kwargs.vllm.swap_space", ""])
def test_present_invented_and_free_keys_have_no_history(key):
    assert explain_absence(key, load_profile("verl-0.9.0")) is None


@pytest.mark.parametrize("name", profile_ids())
def test_every_key_of_another_release_is_explained_and_every_twin_exists(name):
    profile = load_profile(name)
    index = index_of(profile.system)
    here = index.releases.index(name)
    for key in index.keys:
        if not index.has(key, here) and not index.in_open_map(key, here):
            twin = explain_absence(key, profile).twin
            assert twin is None or index.has(twin, here)


def test_releases_with_a_key_come_newest_first():
    assert releases_with("ray_init.num_cpus", "verl") == ["verl-0.5.0", "verl-0.4.1"]
    assert releases_with("critic.megatron", "verl") == profile_ids("verl")
    assert releases_with("trainer.nodes", "verl") == []


def fitting(keys, module=None, system="verl"):
    return {name.partition("-")[2] for name, mismatches in rank(system, keys, module) if not mismatches}


def test_rank_counts_mismatches_and_keeps_the_order_of_equals():
    ranked = rank("verl", {"ray_init.num_cpus": "", "trainer.nodes": "", "hydra.run.dir": "", "a@b": ""})
    assert ranked[:2] == [("verl-0.5.0", 1), ("verl-0.4.1", 1)]
    assert ranked[2:] == [(name, 2) for name in profile_ids("verl")[:-2]]


def test_each_prefix_fits_as_hydra_would_have_it():
    key = "trainer.use_legacy_worker_impl"
    assert fitting({key: ""}) == fitting({key: "~"}) == {"0.5.0", "0.6.1", "0.7.0", "0.7.1"}
    assert fitting({"data.val_max_samples": "+"}) == {"0.4.1", "0.5.0"}
    assert fitting({key: "++"}) == fitting({}) == fitting({"trainer.total_training_steps": "+"})


def test_a_plus_fits_if_some_engine_lacks_the_key():
    assert fitting({"critic.optim.lr_decay_style": "+"}) == fitting({})


def test_an_entry_point_brings_its_own_keys():
    keys = {"algorithm.filter_groups.enable": ""}
    assert fitting(keys) == {"0.9.0", "0.9.1"}
    assert fitting(keys, "recipe.dapo.main_dapo") == {"0.4.1", "0.5.0", "0.6.1", "0.7.0"}


def test_only_easyr1_lets_plain_keys_into_an_open_map():
    assert fitting({"worker.reward.reward_function_kwargs.mine": ""}, system="easyr1") == {"0.3.2", "b44b311"}
    assert fitting({f"{ROLLOUT}.engine_kwargs.vllm.mine": ""}) == set()


@pytest.mark.parametrize(
    ("in_easyr1", "in_verl"),
    [("trainer.val_freq", "trainer.test_freq"), ("trainer.load_checkpoint_path", "trainer.resume_from_path")],
    ids=["by a recipe field", "by the release's list"],
)
def test_a_key_of_one_system_has_its_counterpart_in_the_other(in_easyr1, in_verl):
    easyr1, verl = load_profile("easyr1"), load_profile("verl")
    assert counterpart(in_easyr1, easyr1, verl, [in_verl]) == in_verl
    assert counterpart(in_verl, verl, easyr1, [in_easyr1]) == in_easyr1
    assert counterpart(in_easyr1, easyr1, verl, ["trainer.save_freq"]) is None
