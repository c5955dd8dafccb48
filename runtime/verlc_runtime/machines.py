"""Where a recipe's placement is carried out: in this process, or on Ray."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import Protocol

import torch

from verlc.recipe.model import Placement, Recipe
from verlc_runtime.cluster.connection import connected
from verlc_runtime.devices import Hardware, find_hardware, resolve_placement
from verlc_runtime.environment import require
from verlc_runtime.failures import loading_advice
from verlc_runtime.learner.protocol import Learner
from verlc_runtime.learner.ranks import Ranks
from verlc_runtime.learner.worker import Worker
from verlc_runtime.pool import InProcess
from verlc_runtime.progress import Progress
from verlc_runtime.rollout.embedded import EmbeddedEngine
from verlc_runtime.rollout.engine import RolloutEngine
from verlc_runtime.rollout.replica import Replica
from verlc_runtime.rollout.vllm_engine import VllmEngine


class Machines(Protocol):
    placement: Placement
    """With each `auto` decided."""
    hardware: Hardware
    workers_per_node: int

    def workers(
        self, recipe: Recipe, longest: int, has_images: bool
    ) -> AbstractContextManager[tuple[Learner, RolloutEngine]]:
        """A learner with fresh weights and its engine, for exchanges of up to `longest` tokens."""


def open_machines(recipe: Recipe, address: str | None, progress: Progress, stack: ExitStack) -> Machines:
    """`address` is that of a Ray cluster. All that is started ends with `stack`."""
    placement = recipe.placement
    if placement.engine == "vllm":
        require("`--engine vllm`", "vllm")
    if placement.backend == "local":
        return ThisProcess(placement)
    progress.activity("starting the workers")
    stack.enter_context(connected(address, cpus=placement.workers + (placement.vllm.own_replicas or 0)))
    from verlc_runtime.cluster.machines import Cluster

    return Cluster(recipe, progress, stack)


class ThisProcess:
    def __init__(self, placement: Placement) -> None:
        self.hardware, self.workers_per_node = find_hardware(), 1
        self.placement = resolve_placement(placement, self.hardware)

    @contextmanager
    def workers(self, recipe: Recipe, longest: int, has_images: bool) -> Iterator[tuple[Learner, RolloutEngine]]:
        with ExitStack() as stack:
            with loading_advice(recipe.model.path):
                learner = Worker(recipe, Ranks(torch.device(self.placement.device)), longest, has_images)
                engine: RolloutEngine = EmbeddedEngine(learner)
                if recipe.placement.engine == "vllm":
                    replica = stack.enter_context(closing(Replica(recipe, longest, learner.facts().lora_rank)))
                    engine = VllmEngine(learner, InProcess(learner), InProcess(replica))
            yield learner, engine
