"""The recipe's table of which settings each loss reads, against what the losses do."""

import pytest
import torch

from tests.runtime.algorithms.test_algorithms import random_inputs, with_picks
from verlc.recipe.losses import POLICY_LOSSES
from verlc.recipe.model import Loss
from verlc_runtime.algorithms.losses import Totals, actor_loss
from verlc_runtime.algorithms.policy_losses import LOSS_FUNCTIONS

# Two values of each setting.
VALUES = {
    "clip_low": (0.2, 0.01),
    "clip_high": (0.3, 0.01),
    "dual_clip": (3.0, 1.05),
    "covariance_share": (0.3, 0.05),
    "covariance_low": (-5.0, 0.5),
    "covariance_high": (5.0, -0.5),
    "covariance_kl_coef": (0.1, 2.0),
    "dro_beta": (0.1, 2.0),
    "tau_positive": (1.0, 3.0),
    "tau_negative": (1.0, 3.0),
}


def gradients(policy, **changes):
    loss = Loss.model_construct(policy=policy, **{name: values[0] for name, values in VALUES.items()} | changes)
    batches = [with_picks(random_inputs(seed, 0.7), loss, seed) for seed in range(4)]
    losses = [actor_loss(inputs, loss, None, Totals(30, 6, 9))[0] for inputs in batches]
    return torch.cat(torch.autograd.grad(losses, [inputs.logprobs for inputs in batches]))


@pytest.mark.parametrize("policy", sorted({*LOSS_FUNCTIONS, *POLICY_LOSSES}))
def test_a_loss_reads_the_settings_that_the_table_lists_and_no_others(policy):
    usual = gradients(policy)
    read = {name for name, (_, other) in VALUES.items() if not gradients(policy, **{name: other}).equal(usual)}
    assert read == set(POLICY_LOSSES[policy].settings)
