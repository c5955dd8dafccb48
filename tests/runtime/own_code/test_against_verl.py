"""verl's own registered losses and estimators, passed as if they were a user's, against the built-in ones."""

from functools import cache

import pytest
from torch.testing import assert_close

from tests.runtime.workspace import Workspace

ALGORITHMS = "pkg://verl.trainer.ppo.core_algos"
# Two passes at a high rate move the ratio beyond these narrow bounds.
CLIPPING = ("loss={clip_low: 0.05, clip_high: 0.08, dual_clip: 1.1, dro_beta: 0.5}", "schedule.passes=2")
BY_SEQUENCE = "loss.aggregation=seq-mean-token-mean"
SHORT = ("schedule.max_iterations=1", "schedule.prompts_per_update=3")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def train(tmp_path_factory, model_folder, installed_verl):
    return cache(Workspace(tmp_path_factory.mktemp("against"), model_folder).train)


@pytest.mark.parametrize(
    ("policy", "settings"),
    [
        ("clipped", ()),
        slow("gspo", (BY_SEQUENCE, "loss.dual_clip=null")),
        slow("clipped", ("sampling.top_k=6", "correction.weights={level: token}")),
        slow("clipped", ("loss.aggregation=seq-mean-token-sum-norm",)),
        slow("clipped", ("loss.entropy_coef=0.1", "kl.in_loss={coef: 0.5, estimator: k3}")),
        slow("sapo", (BY_SEQUENCE,)),
        # It takes the log-ratio's absolute value, so that must not start as rounding noise.
        slow("kl_cov", ("loss.covariance_share=0.2", "sampling.top_k=6", "correction.old_policy=engine")),
        slow("clip_cov", ("loss.covariance_share=1.0", "loss.covariance_low=0.0")),
        *(slow(policy, ()) for policy in ("cispo", "dppo_kl", "dppo_tv", "dro", "geo_mean", "gpg")),
    ],
)
def test_verls_loss_trains_as_the_built_in_one(train, policy, settings):
    job, name = (*SHORT, *CLIPPING, *settings), {"clipped": "vanilla"}.get(policy, policy)
    built_in = train(*job, f"loss.policy={policy}")
    own = train(*job, f"loss.policy={ALGORITHMS}:compute_policy_loss_{name}", "placement.micro_batch_tokens=12")
    assert_close(own.weights, built_in.weights, rtol=0, atol=5e-5)
    for metric in ("actor/pg_loss", "actor/loss", "actor/grad_norm"):
        assert own.metric(metric) == pytest.approx(built_in.metric(metric), rel=1e-3, abs=1e-5)


@pytest.mark.parametrize(
    ("estimator", "function", "settings"),
    [
        ("grpo", "grpo_outcome_advantage", ()),
        slow(
            "gae",
            "gae_advantage_return",
            ("advantage={gamma: 0.9, lam: 0.8}", "critic.optimizer={lr: 0.05, eps: 0.001}"),
        ),
        slow("grpo", "grpo_vectorized_outcome_advantage", ()),
        slow("grpo_passk", "grpo_passk_outcome_advantage", ("advantage.divide_by_std=false",)),
        slow(
            "gdpo",
            "gdpo_outcome_advantage",
            ("reward.function=reward.py:detailed", "advantage.components={acc: 1.0, words: 2.0}"),
        ),
        slow("optimal_token_baseline", "optimal_token_baseline_advantage", ()),
        slow(
            "reinforce_plus_plus",
            "reinforce_plus_plus_outcome_advantage",
            ("advantage.gamma=0.9", "kl.in_reward={coef: 0.5, estimator: k1}"),
        ),
        *(
            slow(name, f"{name}_outcome_advantage", ())
            for name in ("gpg", "opo", "reinforce_plus_plus_baseline", "remax", "rloo", "rloo_vectorized")
        ),
    ],
)
def test_verls_estimator_trains_as_the_built_in_one(train, estimator, function, settings):
    built_in = train(*settings, f"advantage.estimator={estimator}")
    own = train(*settings, f"advantage.estimator={ALGORITHMS}:compute_{function}")
    assert own.column("advantages", "advantage") == pytest.approx(built_in.column("advantages", "advantage"), abs=1e-3)
    assert_close(own.weights, built_in.weights, rtol=0, atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["0.4.1", "0.5.0", "0.6.1", "0.7.0", "0.7.1", "0.8.0", "0.9.1"])
def test_the_file_of_another_release_runs_as_a_forks_would(train, verl_release, version):
    file = verl_release(version) / "verl/trainer/ppo/core_algos.py"
    job = (*SHORT, *CLIPPING, "loss.covariance_share=1.0", "loss.covariance_low=0.0")
    own = (
        f"loss.policy={file}:compute_policy_loss_clip_cov",
        f"advantage.estimator={file}:compute_rloo_outcome_advantage",
    )
    built_in = train(*job, "loss.policy=clip_cov", "advantage.estimator=rloo")
    assert_close(train(*job, *own).weights, built_in.weights, rtol=0, atol=5e-5)
