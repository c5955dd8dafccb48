"""A job's models, each loaded, placed and put on the fastest path that is right for it."""

import gc
from itertools import chain
from typing import TypeVar

import torch

from verlc.core.errors import VerlcError
from verlc.recipe.model import Optimizer, Recipe
from verlc_runtime.learner.fast_paths import PATHS, try_paths
from verlc_runtime.learner.ranks import Ranks
from verlc_runtime.learner.trainee import Trainee
from verlc_runtime.models.linear import streamline
from verlc_runtime.models.loading import load_critic, load_policy, load_reference
from verlc_runtime.models.policy import Policy
from verlc_runtime.models.support import choose_path
from verlc_runtime.models.trunk import Trunk
from verlc_runtime.models.value import ValueModel

M = TypeVar("M", Policy, ValueModel)


class Models:
    def __init__(self, recipe: Recipe, ranks: Ranks, longest: int, has_images: bool) -> None:
        """`longest` is the most tokens that a prompt and its response will have."""
        self._recipe, self._ranks, self._longest, self._has_images = recipe, ranks, longest, has_images
        self.warnings: list[str] = []
        self.trainees: dict[str, Trainee] = {}
        self.trunks: list[Trunk] = []
        self.actor = self.reference = load_policy(recipe, ranks.read)
        # The trials have the GPU to themselves.
        self.fast_paths = self._passing_paths()
        self._prepare("actor", recipe.model.path, self.actor, recipe.optimizer)
        if (recipe.kl.in_loss or recipe.kl.in_reward) and not self.actor.has_adapter:
            self.reference = load_reference(recipe, ranks.read)
            self._prepare("reference", recipe.model.path, self.reference, None)
        if critic := recipe.active_critic:
            self.critic = load_critic(recipe, critic, ranks.read)
            self._prepare("critic", critic.path or recipe.model.path, self.critic, critic.optimizer)

    def _prepare(self, role: str, name: str, trunk: M, optimizer: Optimizer | None) -> None:
        placement, ranks = self._recipe.placement, self._ranks
        if (ranks.device.type, trunk.precision) == ("cpu", torch.float32):
            streamline(trunk.model)
        masters = ranks.place(trunk, bool(placement.offload))
        if optimizer:
            self.trainees[role] = Trainee(trunk, masters, optimizer, ranks)
        obstacle = choose_path(name, trunk, self._longest, self._has_images, lambda: ranks.together(trunk, True))
        if obstacle:
            self.warnings.append(f"{name} runs one sequence at a time, which is slower, because {obstacle}")
        else:
            trunk.share_prompts()
        for path in self.fast_paths:
            PATHS[path](trunk)
        if placement.gradient_checkpointing:
            trunk.checkpoint_layers()
        if split := ranks.sequence_split:
            if trunk.text_config.num_attention_heads % split.size:
                obstacle = f"its {trunk.text_config.num_attention_heads} attention heads do not divide among them"
            if obstacle := "the prompts have images" if self._has_images else obstacle:
                raise VerlcError(
                    f"{name} cannot split a sequence over {split.size} workers, because {obstacle}",
                    "set `placement.sequence_parallel: 1`",
                )
            trunk.sequence_split = split
        self.trunks.append(trunk)

    def _passing_paths(self) -> list[str]:
        """The GPU's paths that give the plain result on every rank."""
        own = list(try_paths(self._recipe, self._ranks.device, self._longest, self._has_images))
        if own:
            # A compiled layer is in a cycle, and holds the trial's weights.
            gc.collect()
        problems = {verdict.path: verdict.problem for verdict in chain(*self._ranks.share(own)) if verdict.problem}
        self.warnings += [f"not using {name}: {problem}" for name, problem in problems.items()]
        return [verdict.path for verdict in own if verdict.path not in problems]
