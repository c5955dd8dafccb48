"""The learning rate, and which prompts each update learns from."""

import math
import random

from verlc.recipe.model import Optimizer, Schedule
from verlc_runtime.identity import derive_seed


def learning_rate(optimizer: Optimizer, step: int, span: int) -> float:
    """The rate after `step` iterations of learning, on a schedule that is `span` iterations long."""
    warmup = optimizer.warmup_iterations
    if warmup is None:
        warmup = int(optimizer.warmup_ratio * span)
    if step < warmup:
        return optimizer.lr * step / warmup
    if optimizer.lr_schedule == "constant":
        return optimizer.lr
    height = (1 + math.cos(math.pi * (step - warmup) / max(1, span - warmup))) / 2
    return optimizer.lr * (optimizer.min_lr_ratio + (1 - optimizer.min_lr_ratio) * height)


def mini_batches(schedule: Schedule, seed: int, iteration: int) -> list[list[int]]:
    """The groups of each of an iteration's updates."""
    if iteration <= schedule.frozen_iterations:
        return []
    batches = []
    size = schedule.prompts_per_update
    for sweep in range(schedule.passes):
        groups = list(range(schedule.prompts_per_iteration))
        if schedule.shuffle_updates:
            random.Random(derive_seed(seed, "updates", iteration, sweep)).shuffle(groups)
        batches += [groups[start : start + size] for start in range(0, len(groups), size)]
    return batches
