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
from verlc_runtime.workers.group import InProcess
from verlc_runtime.trainer.progress import Progress
from verlc_runtime.rollout.embedded import EmbeddedEngine
from verlc_runtime.rollout.engine import RolloutEngine
from verlc_runtime.rollout.importing import keeping_torch_settings
from verlc_runtime.rollout.replica import Replica
from verlc_runtime.workers.vllm_engine import VllmEngine, refusing, replica_arguments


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
    _require_engine(recipe.placement)
    is_local = recipe.placement.backend == "local"
    machines = ThisProcess(recipe.placement) if is_local else _open_cluster(recipe, address, progress, stack)
    _require_engine(machines.placement)
    return machines


def _require_engine(placement: Placement) -> None:
    if placement.engine == "vllm":
        require("sampling with vLLM", "vllm")


def _open_cluster(recipe: Recipe, address: str | None, progress: Progress, stack: ExitStack) -> Machines:
    placement = recipe.placement
    progress.activity("starting the workers")
    stack.enter_context(connected(address, cpus=placement.workers + (placement.vllm.own_replicas or 0)))
    from verlc_runtime.cluster.ray_backend import Cluster

    return Cluster(recipe, progress, stack)


class ThisProcess:
    def __init__(self, placement: Placement) -> None:
        # Asking a GPU for its free memory takes some of it.
        self.hardware, self.workers_per_node = Hardware() if placement.device == "cpu" else find_hardware(), 1
        self.placement = resolve_placement(placement, self.hardware)

    @contextmanager
    def workers(self, recipe: Recipe, longest: int, has_images: bool) -> Iterator[tuple[Learner, RolloutEngine]]:
        is_gpu = self.placement.device == "cuda"
        device = torch.device("cuda", torch.cuda.current_device()) if is_gpu else torch.device("cpu")
        with loading_advice(recipe.model.path):
            learner = Worker(recipe, Ranks(device), longest, has_images)
        if recipe.placement.engine != "vllm":
            yield learner, EmbeddedEngine(learner)
            return
        arguments = replica_arguments(recipe, longest, InProcess(learner))
        with refusing(f"vLLM cannot start with {recipe.model.path}"), keeping_torch_settings():
            replica = Replica({"device_ids": [device.index], **arguments} if device.index else arguments)
        with closing(replica):
            yield learner, VllmEngine(recipe.placement, learner, InProcess(learner), InProcess(replica), False)
