"""verl's own functions, taken out of its wheel one by one so that none of its heavy imports run."""

import __future__

import ast
import io
import math
import os
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image

# A name, or the start of several.
DEFINITIONS = {
    "utils/torch_functional.py": (
        "masked_",
        "clip_by_value",
        "get_constant_schedule_with_warmup",
        "get_cosine_schedule_with_warmup",
    ),
    "utils/groupwise.py": ("_resolve_device", "_to_1d", "as_torch_index", "group_mean_std"),
    "trainer/ppo/core_algos.py": ("AdaptiveKLController", "FixedKLController", "agg_loss", "compute_", "kl_penalty"),
    "trainer/ppo/rollout_corr_helper.py": ("S", "TOKEN_LEVEL", "_parse_", "compute_"),
    "trainer/ppo/ray_trainer.py": ("apply_kl_penalty",),
    "workers/utils/losses.py": ("ppo_loss",),
}
EASYR1_DEFINITIONS = {
    "utils/torch_functional.py": ("masked_",),
    "trainer/core_algos.py": ("average_loss", "compute_"),
    "utils/dataset.py": ("process_image",),
}
VERL_LOSSES = {"clipped": "vanilla"}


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
    verl.ActorConfig, verl.os, verl.get_device_name = Bag, os, lambda: "cpu"
    verl.DataProto = SimpleNamespace(from_dict=lambda tensors: SimpleNamespace(batch=tensors))
    return take_definitions(source, DEFINITIONS, verl)


def load_easyr1(source):
    easyr1 = SimpleNamespace(torch=torch, np=np, F=torch.nn.functional, math=math, defaultdict=defaultdict)
    easyr1.VF, easyr1.Image, easyr1.BytesIO = easyr1, Image, io.BytesIO
    return take_definitions(source, EASYR1_DEFINITIONS, easyr1)


def take_definitions(source, definitions, namespace):
    for file, starts in definitions.items():
        path = source / "verl" / file
        nodes = [node for node in ast.parse(path.read_bytes()).body if defined_name(node).startswith(starts)]
        assert nodes
        for node in nodes:
            node.decorator_list = []
        # One of them imports a function that is already here.
        for function in nodes:
            if isinstance(function, ast.FunctionDef):
                function.body = [line for line in function.body if not isinstance(line, ast.ImportFrom)]
        exec(compile(ast.Module(nodes, []), path, "exec", __future__.annotations.compiler_flag), vars(namespace))
    return namespace


def defined_name(node):
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", node)
    return getattr(target, "name", None) or getattr(target, "id", "")


def verl_correction(correction):
    """A recipe's section as verl's keywords."""

    def bounds(rule):
        return f"{rule.lower}_{rule.upper}" if rule.lower else str(rule.upper)

    weights = correction.weights
    return {
        "rollout_is": weights and weights.level,
        "rollout_is_threshold": weights and bounds(weights),
        "rollout_is_batch_normalize": bool(weights and weights.normalise),
        "rollout_rs": ",".join(rule.measure for rule in correction.reject) or None,
        "rollout_rs_threshold": ",".join(map(bounds, correction.reject)),
    }


def verl_loss(verl, loss, kl, inputs, sequences, scale_tokens, bypass=None, tokens=None):
    """verl's `ppo_loss` on one whole mini-batch, set up from a recipe's sections."""
    policy_loss = Bag(
        loss_mode=VERL_LOSSES.get(loss.policy, loss.policy),
        clip_cov_ratio=loss.covariance_share,
        kl_cov_ratio=loss.covariance_share,
        clip_cov_lb=loss.covariance_low,
        clip_cov_ub=loss.covariance_high,
        ppo_kl_coef=loss.covariance_kl_coef,
        dro_beta=loss.dro_beta,
    )
    if bypass:
        kind = {"clipped": "ppo_clip", "gpg": "reinforce"}[loss.policy]
        policy_loss |= {
            "loss_mode": "bypass_mode",
            "rollout_correction": {**verl_correction(bypass), "loss_type": kind},
        }
    config = Bag(
        clip_ratio=None,
        clip_ratio_low=loss.clip_low,
        clip_ratio_high=loss.clip_high,
        clip_ratio_c=loss.dual_clip or 1e30,
        loss_agg_mode=loss.regulariser_aggregation or loss.aggregation,
        loss_scale_factor=scale_tokens,
        entropy_coeff=loss.entropy_coef,
        use_kl_loss=kl is not None,
        kl_loss_type=kl and kl.estimator,
        kl_loss_coef=kl and kl.coef,
        policy_loss=policy_loss,
        tau_pos=loss.tau_positive,
        tau_neg=loss.tau_negative,
        global_batch_info={},
    )
    data = Bag(
        dp_size=1,
        batch_num_tokens=tokens or int(inputs.mask.sum()),
        global_batch_size=sequences,
        response_mask=inputs.mask,
        old_log_probs=inputs.old_logprobs,
        advantages=inputs.advantages,
        rollout_is_weights=inputs.weights,
        ref_log_prob=inputs.reference_logprobs,
    )
    total, metrics = verl.ppo_loss(config, {"log_probs": inputs.logprobs, "entropy": inputs.entropy}, data)
    return total, {name.removeprefix("actor/"): getattr(value, "value", value) for name, value in metrics.items()}


def verl_scheduler(verl, optimizer, settings, span):
    warmup = int(settings.warmup_ratio * span) if settings.warmup_iterations is None else settings.warmup_iterations
    if settings.lr_schedule == "constant":
        return verl.get_constant_schedule_with_warmup(optimizer, warmup)
    return verl.get_cosine_schedule_with_warmup(
        optimizer,
        warmup,
        span,
        settings.min_lr_ratio,
        settings.cosine_cycles,
        zero_indexed_step=not settings.first_step,
    )
