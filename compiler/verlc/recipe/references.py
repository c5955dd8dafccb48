"""How a recipe names the user's own code. This module does not need pydantic."""

import re

REFERENCE = r".+:[^\W\d]\w*"
OWN_CODE_KEYS = ("data.custom_cls", "advantage.estimator", "loss.policy", "filter.keep")
"""Beside the reward. Each one's section has a `config` for that code."""
LOSS_ARGUMENTS = (
    "old_log_prob",
    "log_prob",
    "advantages",
    "response_mask",
    "loss_agg_mode",
    "config",
    "rollout_is_weights",
)
"""What verl passes to a policy loss, in the order in which 0.4 does."""
ESTIMATOR_ARGUMENTS = ("token_level_rewards", "response_mask", "index", "config")
"""What verl passes to every estimator."""


def is_reference(value: object) -> bool:
    """Whether it is `FILE.py:NAME` or `pkg://MODULE:NAME`."""
    return isinstance(value, str) and re.fullmatch(REFERENCE, value) is not None


def config_key(key: str) -> str:
    return f"{key.partition('.')[0]}.config"
