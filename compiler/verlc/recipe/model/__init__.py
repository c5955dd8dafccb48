"""The recipe: one training job in a form that belongs to no upstream system.

Beyond rounding, `validation`, `logging`, `checkpoints` and `placement` never change what is learned. The rest does.
"""

from __future__ import annotations

from typing import Literal

from verlc.recipe.model.base import Section, Text
from verlc.recipe.model.inputs import Data, Lora, Model, Sampling
from verlc.recipe.model.objective import (
    AdaptiveKl,
    Advantage,
    Aggregation,
    Correction,
    Filter,
    ImportanceWeights,
    Kl,
    KlPenalty,
    KlTerm,
    Loss,
    Rejection,
)
from verlc.recipe.model.optimising import Critic, Optimizer, Schedule
from verlc.recipe.model.placement import Placement
from verlc.recipe.model.reward import LengthPenalty, Reward, RewardModel
from verlc.recipe.model.running import Checkpoints, Logging, Validation

__all__ = [
    "RECIPE_FORMAT",
    "AdaptiveKl",
    "Advantage",
    "Aggregation",
    "Checkpoints",
    "Correction",
    "Critic",
    "Data",
    "Filter",
    "ImportanceWeights",
    "Kl",
    "KlPenalty",
    "KlTerm",
    "LengthPenalty",
    "Logging",
    "Lora",
    "Loss",
    "Model",
    "Optimizer",
    "Placement",
    "Recipe",
    "Rejection",
    "Reward",
    "RewardModel",
    "Sampling",
    "Schedule",
    "Section",
    "Validation",
]

RECIPE_FORMAT = 1


class Recipe(Section):
    """A training job for verlc's runtime."""

    recipe_format: Literal[1]
    name: Text | None = None
    model: Model
    data: Data
    sampling: Sampling
    reward: Reward = Reward()
    advantage: Advantage = Advantage()
    loss: Loss = Loss()
    kl: Kl = Kl()
    correction: Correction = Correction()
    filter: Filter | None = None
    critic: Critic | None = None
    """For `gae`, which takes the defaults if it is left out."""
    optimizer: Optimizer = Optimizer()
    schedule: Schedule
    validation: Validation | None = None
    logging: Logging = Logging()
    checkpoints: Checkpoints = Checkpoints()
    placement: Placement = Placement()
