"""Tokens that the policy did not choose, as a tool's reply would be, take no part in learning."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from tests.runtime.tiny import END, plain_evaluate, tiny_model
from verlc_runtime.models.packing import Context
from verlc_runtime.rollout.episode import Episode

REPLY = (7, 8)
ONE_UPDATE = "schedule={prompts_per_iteration: 3, prompts_per_update: 3, max_iterations: 1}"
KL = "kl.in_loss={coef: 0.1, estimator: k3}"


def around_turns(monkeypatch, *, middle=(), end=()):
    """Episodes get tokens of the environment after their first token and at their end, with NaN for their numbers."""
    single_turn = Episode.single_turn

    def with_replies(context, turn):
        def spliced(values, filler=None):
            first, second = (reply if filler is None else (filler,) * len(reply) for reply in (middle, end))
            return (*values[:1], *first, *values[1:], *second)

        episode = single_turn(context, turn)
        mask, logprobs = spliced(episode.loss_mask, False), spliced(episode.logprobs, torch.nan)
        return replace(episode, tokens=spliced(episode.tokens), loss_mask=mask, logprobs=logprobs)

    monkeypatch.setattr(Episode, "single_turn", with_replies)


def test_masked_tokens_in_the_middle_give_no_gradient(workspace, monkeypatch):
    around_turns(monkeypatch, middle=REPLY)
    run = workspace.train(ONE_UPDATE, "loss.policy=gpg", "loss.entropy_coef=0.1", "loss.aggregation=token-mean")
    records, advantages = run.log("trajectories"), torch.tensor(run.column("advantages", "advantage"))[:, None]
    assert {tuple(record["response_mask"][:3]) for record in records} == {(1, 0, 0)}

    def gradient_norm(counts_replies):
        model = tiny_model()
        logprobs, entropy, mask = plain_evaluate(model, [(r["prompt_tokens"], r["response_tokens"]) for r in records])
        mask[:, 1:3] = counts_replies
        (-advantages * logprobs - 0.1 * entropy)[mask].mean().backward()
        return float(torch.nn.utils.get_total_norm([weight.grad for weight in model.parameters()]))

    assert run.metric("actor/grad_norm")[0] == pytest.approx(gradient_norm(False), rel=1e-4)
    assert run.metric("actor/grad_norm")[0] != pytest.approx(gradient_norm(True), rel=1e-2)


@pytest.mark.parametrize(
    "job",
    [
        (KL, "loss.entropy_coef=0.1", "correction.weights={level: sequence}"),
        (
            "advantage={estimator: gae, gamma: 0.9}",
            "critic.optimizer={lr: 0.01, eps: 0.001}",
            "kl.in_reward={coef: 0.1, estimator: k1}",
        ),
    ],
    ids=["grpo", "ppo"],
)
def test_masked_tokens_at_the_end_change_no_advantage_loss_or_metric(workspace, monkeypatch, job):
    def learning_metrics(run):
        ignored = ("timing_s/", "perf/", "response_length/")
        return {name: v for name, v in run.column("metrics", "metrics")[-1].items() if not name.startswith(ignored)}

    # The reward does not see special tokens.
    plain = workspace.train(*job)
    around_turns(monkeypatch, end=(END, END))
    longer = workspace.train(*job)
    assert longer.metric("response_length/min")[0] == plain.metric("response_length/min")[0] + 2
    assert learning_metrics(longer) == pytest.approx(learning_metrics(plain), abs=1e-4)
    assert_close(longer.weights, plain.weights, rtol=0, atol=1e-4)


@pytest.mark.parametrize("mask", [(True,), (False, False)])
def test_an_episode_needs_a_mask_for_each_token_and_a_token_of_the_policy(mask):
    with pytest.raises(ValueError, match="an episode needs"):
        Episode(Context((1,)), (2, 3), mask, (0.0, 0.0), (0,), "stop")
