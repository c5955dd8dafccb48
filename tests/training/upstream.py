"""verl's own functions, taken out of its wheel one by one so that none of its heavy imports run."""

import __future__

import ast
import math
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import torch

DEFINITIONS = {
    "utils/torch_functional.py": [
        "masked_sum",
        "masked_mean",
        "get_constant_schedule_with_warmup",
        "get_cosine_schedule_with_warmup",
    ],
    "trainer/ppo/core_algos.py": [
        "AdaptiveKLController",
        "FixedKLController",
        "agg_loss",
        "compute_grpo_outcome_advantage",
        "compute_policy_loss_vanilla",
        "kl_penalty",
        "kl_penalty_forward",
    ],
    "trainer/ppo/ray_trainer.py": ["apply_kl_penalty"],
    "workers/utils/losses.py": ["ppo_loss"],
}


class Bag(dict):
    """Stands in for verl's config objects and its TensorDict."""

    __getattr__ = dict.__getitem__

    def select(self, *names):
        return self

    def to_padded_tensor(self):
        return self


class Metric:
    def __init__(self, value, aggregation):
        # verl goes on to add to this very tensor in place.
        self.value = value.item()

    @staticmethod
    def from_dict(values, aggregation):
        return values


def load_verl(source):
    verl = SimpleNamespace(torch=torch, np=np, math=math, defaultdict=defaultdict, Metric=Metric)
    verl.verl_F = verl.core_algos = verl
    verl.LambdaLR = torch.optim.lr_scheduler.LambdaLR
    verl.AlgoConfig = type("AlgoConfig", (), {})
    verl.AggregationType = SimpleNamespace(SUM="sum", MEAN="mean")
    verl.no_padding_2_padding = lambda values, data: values
    verl.get_policy_loss_fn = lambda name: getattr(verl, f"compute_policy_loss_{name}")
    for file, names in DEFINITIONS.items():
        path = source / "verl" / file
        nodes = [node for node in ast.parse(path.read_bytes()).body if getattr(node, "name", None) in names]
        assert len(nodes) == len(names)
        for node in nodes:
            node.decorator_list = []
        exec(compile(ast.Module(nodes, []), path, "exec", __future__.annotations.compiler_flag), vars(verl))
    return verl


def verl_loss(verl, loss, kl, inputs, sequences, scale_tokens):
    """verl's `ppo_loss` on one whole mini-batch, set up from a recipe's sections."""
    config = Bag(
        clip_ratio=None,
        clip_ratio_low=loss.clip_low,
        clip_ratio_high=loss.clip_high,
        clip_ratio_c=loss.dual_clip or 1e30,
        loss_agg_mode=loss.aggregation,
        loss_scale_factor=scale_tokens,
        entropy_coeff=loss.entropy_coef,
        use_kl_loss=kl is not None,
        kl_loss_type=kl and kl.estimator,
        kl_loss_coef=kl and kl.coef,
        policy_loss={},
        global_batch_info={},
    )
    data = Bag(
        dp_size=1,
        batch_num_tokens=int(inputs.mask.sum()),
        global_batch_size=sequences,
        response_mask=inputs.mask,
        old_log_probs=inputs.old_logprobs,
        advantages=inputs.advantages,
        ref_log_prob=inputs.reference_logprobs,
    )
    total, metrics = verl.ppo_loss(config, {"log_probs": inputs.logprobs, "entropy": inputs.entropy}, data)
    return total, {name.removeprefix("actor/"): getattr(value, "value", value) for name, value in metrics.items()}


def verl_scheduler(verl, optimizer, settings, span):
    warmup = int(settings.warmup_ratio * span) if settings.warmup_iterations is None else settings.warmup_iterations
    if settings.lr_schedule == "constant":
        return verl.get_constant_schedule_with_warmup(optimizer, warmup)
    return verl.get_cosine_schedule_with_warmup(optimizer, warmup, span, settings.min_lr_ratio)
