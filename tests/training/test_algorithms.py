"""The maths against verl's own functions, in value and gradient."""

from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from training.upstream import verl_loss, verl_scheduler
from verlc.recipe.model import AdaptiveKl, KlTerm, Loss, Optimizer, Schedule
from verlc_runtime.algorithms.advantages import grpo_advantages
from verlc_runtime.algorithms.kl import adapt_coef, kl_estimate
from verlc_runtime.algorithms.losses import LossInputs, Totals, actor_loss
from verlc_runtime.algorithms.schedules import learning_rate, mini_batches

AGGREGATIONS = get_args(Loss.model_fields["aggregation"].annotation)
ESTIMATORS = get_args(KlTerm.model_fields["estimator"].annotation)


def random_inputs(seed, spread):
    torch.manual_seed(seed)
    logprobs = -torch.rand(6, 9) * 5
    return LossInputs(
        mask=torch.arange(9) < torch.randint(1, 10, (6, 1)),
        logprobs=logprobs.requires_grad_(),
        old_logprobs=logprobs.detach() + spread * torch.randn(6, 9),
        advantages=torch.randn(6, 1).expand(6, 9),
        entropy=torch.rand(6, 9, requires_grad=True),
        reference_logprobs=logprobs.detach() + spread * torch.randn(6, 9),
    )


@pytest.mark.parametrize("aggregation", AGGREGATIONS)
@pytest.mark.parametrize("dual_clip", [1.5, None])
@pytest.mark.parametrize("spread", [0, 0.7, 15], ids=["on-policy", "clipped", "clamped"])
def test_the_loss_and_its_gradient_are_verls(verl, aggregation, dual_clip, spread):
    loss = Loss(clip_low=0.1, clip_high=0.35, dual_clip=dual_clip, aggregation=aggregation, entropy_coef=0.03)
    for seed, estimator in enumerate([None, *ESTIMATORS]):
        kl = estimator and KlTerm(coef=0.2, estimator=estimator)
        inputs = random_inputs(seed, spread)
        ours, parts = actor_loss(inputs, loss, kl, Totals(int(inputs.mask.sum()), sequences=8, scale_tokens=11))
        theirs, metrics = verl_loss(verl, loss, kl, inputs, sequences=8, scale_tokens=11)
        leaves = [inputs.logprobs, inputs.entropy]
        assert_close(ours, theirs, rtol=1e-5, atol=1e-5)
        assert_close(torch.autograd.grad(ours, leaves), torch.autograd.grad(theirs, leaves))
        for name in parts.keys() - {"loss"}:
            expected = metrics["entropy_loss" if name == "entropy" else name]
            assert float(parts[name]) == pytest.approx(expected, rel=1e-5, abs=1e-5), name


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_kl_estimates_are_verls_past_their_clamps(verl, estimator):
    logprobs = torch.linspace(-30, 30, 241, requires_grad=True)
    ours, theirs = (function(logprobs, torch.zeros(241), estimator) for function in (kl_estimate, verl.kl_penalty))
    assert_close(ours, theirs)
    assert_close(torch.autograd.grad(ours.sum(), logprobs), torch.autograd.grad(theirs.sum(), logprobs))


@given(st.integers(1, 4), st.integers(1, 6), st.booleans(), st.integers(0, 999))
def test_advantages_are_verls(verl, prompts, samples, divide_by_std, seed):
    rewards = torch.tensor(np.random.default_rng(seed).choice([0.0, 0.25, 1.0, -3.0], (prompts, samples)))
    groups = np.repeat(np.arange(prompts), samples)
    theirs, _ = verl.compute_grpo_outcome_advantage(
        rewards.view(-1, 1), torch.ones(prompts * samples, 1), groups, norm_adv_by_std_in_grpo=divide_by_std
    )
    assert_close(grpo_advantages(rewards, divide_by_std=divide_by_std).view(-1, 1), theirs)


@given(st.lists(st.floats(-0.1, 0.3), min_size=1, max_size=5))
def test_the_adaptive_coefficient_is_verls(verl, kls):
    controller, coef = verl.AdaptiveKLController(0.01, 0.1, 500), 0.01
    for kl in kls:
        controller.update(kl, 64)
        coef = adapt_coef(coef, AdaptiveKl(target=0.1, horizon=500), kl, 64)
        assert coef == pytest.approx(controller.value)


@pytest.mark.filterwarnings("ignore:Detected call of")
@given(
    st.builds(
        Optimizer,
        lr=st.just(0.5),
        lr_schedule=st.sampled_from(["constant", "cosine"]),
        warmup_iterations=st.none() | st.integers(0, 14),
        warmup_ratio=st.floats(0, 1),
        min_lr_ratio=st.floats(0, 1),
    ),
    st.integers(1, 12),
)
def test_learning_rates_are_verls(verl, settings, span):
    scheduler = verl_scheduler(verl, torch.optim.SGD([torch.zeros(1)], lr=settings.lr), settings, span)
    for step in range(span):
        assert learning_rate(settings, step, span) == pytest.approx(scheduler.get_last_lr()[0])
        scheduler.step()


def test_each_pass_covers_every_group_once():
    schedule = Schedule(prompts_per_iteration=5, prompts_per_update=2, passes=2)
    assert mini_batches(schedule, seed=0, iteration=1) == [[0, 1], [2, 3], [4]] * 2
    shuffled = mini_batches(schedule.model_copy(update={"shuffle_updates": True}), seed=0, iteration=1)
    first, second = ([group for batch in batches for group in batch] for batches in (shuffled[:3], shuffled[3:]))
    assert first != second
    assert sorted(first) == sorted(second) == [0, 1, 2, 3, 4]
