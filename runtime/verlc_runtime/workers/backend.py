"""What starts a job's learner and engine. The backend here runs both in this process; `cluster` has the one on Ray."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Protocol

from verlc.recipe.model import Placement, Recipe
from verlc_runtime.devices import Hardware, current_device, find_hardware, resolve_placement
from verlc_runtime.failures import loading_advice
from verlc_runtime.learner.protocol import Learner
from verlc_runtime.learner.ranks import Ranks
from verlc_runtime.learner.worker import Worker
from verlc_runtime.rollout.embedded import EmbeddedEngine
from verlc_runtime.rollout.engine import RolloutEngine
from verlc_runtime.rollout.importing import keeping_torch_settings
from verlc_runtime.rollout.replica import Replica
from verlc_runtime.workers.group import LocalGroup
from verlc_runtime.workers.vllm_engine import VllmEngine, as_engine_error, replica_arguments


class Backend(Protocol):
    placement: Placement
    """With each `auto` decided."""
    hardware: Hardware
    workers_per_node: int

    def workers(
        self, recipe: Recipe, longest: int, has_images: bool
    ) -> AbstractContextManager[tuple[Learner, RolloutEngine]]:
        """A learner with fresh weights and its engine, for sequences of up to `longest` tokens."""


class LocalBackend:
    def __init__(self, placement: Placement) -> None:
        # Asking a GPU for its free memory takes some of it.
        self.hardware, self.workers_per_node = Hardware() if placement.device == "cpu" else find_hardware(), 1
        self.placement = resolve_placement(placement, self.hardware)

    @contextmanager
    def workers(self, recipe: Recipe, longest: int, has_images: bool) -> Iterator[tuple[Learner, RolloutEngine]]:
        device = current_device(self.placement.device)
        with loading_advice(recipe.model.path):
            learner = Worker(recipe, Ranks(device), longest, has_images)
        if recipe.placement.engine != "vllm":
            yield learner, EmbeddedEngine(learner.generate, LocalGroup(learner.turns()))
            return
        ranks = LocalGroup(learner)
        arguments = replica_arguments(recipe, longest, ranks)
        with as_engine_error(f"vLLM cannot start with {recipe.model.path}"), keeping_torch_settings():
            replica = Replica({"device_ids": [device.index], **arguments} if device.index else arguments)
        with closing(replica):
            yield learner, VllmEngine(recipe.placement, ranks, LocalGroup(replica))
