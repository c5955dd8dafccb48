"""Every site that a config can reach is tied to a record, or has a reason. profiles/sites/ holds the ties."""

from functools import cache

import pytest

from verlc.lint.inventory import count_sites, reasons, ties, verdict_on
from verlc.lint.registry import known_codes
from verlc.upstream.profiles import load_profile, newest_profiles, profile_ids
from verlc.upstream.sites import Site, sites_of

SYSTEMS = [profile.system for profile in newest_profiles()]


@cache
def verdicts(name):
    profile = load_profile(name)
    return {site: verdict_on(profile, site) for site in sites_of(profile)}


def written(system):
    entries = ((file, *entry) for file, table in ties(system).items() for entry in table.items())
    return {(file, selector, target) for file, selector, targets in entries for target in targets}


@pytest.mark.parametrize("name", profile_ids())
def test_each_site_that_reads_a_key_has_a_record_or_a_reason(name):
    left = [site for site, verdict in verdicts(name).items() if verdict is None and (site.keys or site.context)]
    assert [f"{site.file}:{site.first} {site.function}: {site.message}" for site in left] == []


@pytest.mark.parametrize("system", SYSTEMS)
def test_no_tie_is_stale(system):
    found = (verdict for name in profile_ids(system) for verdict in verdicts(name).values() if verdict)
    assert sorted(written(system).difference(*(verdict.used for verdict in found))) == []


def test_ties_name_real_rules_and_use_every_reason():
    targets = {target for system in SYSTEMS for _, _, target in written(system)}
    assert {target[5:] for target in targets if target.startswith("rule:")} <= set(known_codes())
    assert {target[1:] for target in targets if target.startswith("~")} == set(reasons())


@pytest.mark.parametrize(
    ("file", "function"),
    [
        ("verl/utils/config.py", "validate_config"),
        ("verl/trainer/ppo/v1/trainer_base.py", "PPOTrainer.fit"),
        ("verl/trainer/ppo/core_algos.py", "compute_policy_loss_vanilla"),
        ("verl/workers/config/rollout.py", "RolloutConfig.__post_init__"),
        ("verl/workers/engine_workers.py", "ActorRolloutRefWorker.init_model"),
        ("verl/workers/engine/megatron/transformer_impl.py", "MegatronEngine.__init__"),
        ("verl/workers/rollout/vllm_rollout/vllm_async_server.py", "vLLMHttpServer.launch_server"),
        ("verl/experimental/fully_async_policy/fully_async_rollouter.py", "FullyAsyncRollouter.__init__"),
        ("verl/trainer/sft_trainer.py", "SFTTrainer.fit"),
    ],
)
def test_a_new_check_in_upstream_would_be_noticed(file, function):
    site = Site(file, function, 1, 1, "assert", "AssertionError", "a new limit", ("trainer.new_limit",), ())
    assert verdict_on(load_profile("verl-0.9.0"), site) is None


def test_a_bare_assert_is_tied_by_its_keys_and_a_message_by_its_log():
    found = {(site.function, site.message): verdict for site, verdict in verdicts("verl-0.9.0").items()}
    assert found["FullyAsyncRollouter.__init__", ""].records == ["separate.hybrid-engine"]
    assert found["FullyAsyncRollouter.__init__", "train_batch_size must be zero"].records == ["fully-async.batch"]


def test_the_counts_add_up():
    counts = count_sites(load_profile("verl-0.9.0"))
    assert counts.total == len(list(sites_of(load_profile("verl-0.9.0"))))
    assert counts.reachable == sum(map(bool, verdicts("verl-0.9.0").values()))
    assert counts.predicted == sum(not each.reason for each in verdicts("verl-0.9.0").values() if each)
