"""How much better each response is than its peers."""

from torch import Tensor

STD_EPSILON = 1e-6


def grpo_advantages(rewards: Tensor, *, divide_by_std: bool) -> Tensor:
    """`rewards` has the shape (prompts, samples). A lone sample is measured against mean 0 and deviation 1."""
    if rewards.shape[1] == 1:
        return rewards / (1 + STD_EPSILON) if divide_by_std else rewards
    centred = rewards - rewards.mean(dim=1, keepdim=True)
    return centred / (rewards.std(dim=1, keepdim=True) + STD_EPSILON) if divide_by_std else centred
