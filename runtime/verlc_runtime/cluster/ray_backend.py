"""A job's workers on Ray: its own, or those of a server."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import ray
from huggingface_hub import get_token

from verlc.core.errors import VerlcError
from verlc.recipe.model import Placement, Recipe
from verlc_runtime.cluster.actor_group import Actors, bundle, reserved, start_in, start_ranks
from verlc_runtime.cluster.registry import claimed, find_desk, served_ranks
from verlc_runtime.cluster.actors import ReplicaHost, Whereabouts
from verlc_runtime.workers.sharded_learner import ShardedLearner
from verlc_runtime.cluster.replicas import ONLY_ITS_OWN_GPUS, Site
from verlc_runtime.devices import resolve_placement
from verlc_runtime.failures import loading_advice
from verlc_runtime.learner.protocol import Learner
from verlc_runtime.models.sources import commits_of, identify
from verlc_runtime.trainer.progress import Progress
from verlc_runtime.rollout.embedded import EmbeddedEngine
from verlc_runtime.rollout.engine import RolloutEngine
from verlc_runtime.workers.vllm_engine import VllmEngine, refusing, replica_arguments


def choose_device(wanted: str) -> str:
    return ("cuda" if ray.cluster_resources().get("GPU") else "cpu") if wanted == "auto" else wanted


class Cluster:
    """Ray must be connected. All that it starts ends with `stack`."""

    def __init__(self, recipe: Recipe, progress: Progress, stack: ExitStack) -> None:
        placement, desk = recipe.placement, find_desk()
        self._progress, self._is_served = progress, bool(desk)
        if desk:
            offer = stack.enter_context(claimed(desk, recipe))
            if placement.workers not in (1, offer.workers) or placement.device not in ("auto", offer.device):
                raise VerlcError(
                    f"the server has {offer.workers} workers on {offer.device}, which is not what the job asks for",
                    "leave --workers and `placement.device` to the server, or `verlc serve stop` it",
                )
            progress.note(f"using the server's {offer.workers} workers, which keep {offer.model} warm")
            placement = Placement(**{**dict(placement), "workers": offer.workers, "device": offer.device})
            self._get_ranks: Callable[[], Actors] = lambda: Actors("learner rank", served_ranks(desk))
        else:
            placement = placement.model_copy(update={"device": choose_device(placement.device)})
            group = stack.enter_context(reserved([bundle(placement.device)] * placement.workers))
            self._get_ranks = partial(start_ranks, group, placement.device)
        if count := placement.vllm.own_replicas:
            self._own = stack.enter_context(
                reserved([bundle(placement.device, placement.vllm.tensor_parallel)] * count)
            )
        self._ranks = self._get_ranks()
        found: list[Whereabouts] = self._ranks.each("whereabouts")
        self.hardware = min((where.hardware for where in found), key=lambda hardware: hardware.free_memory)
        self.workers_per_node = math.gcd(*Counter(where.node for where in found).values())
        self.placement = resolve_placement(placement, self.hardware)

    @contextmanager
    def workers(self, recipe: Recipe, longest: int, has_images: bool) -> Iterator[tuple[Learner, RolloutEngine]]:
        if not self._ranks.is_sound:
            self._ranks = self._get_ranks()
        settings = recipe.placement
        with ExitStack() as stack:
            stack.callback(self._ranks.release)
            # What an earlier job left must not take the learner's memory.
            self._ranks.first("replicas.stop", settings.engine == "vllm" and not settings.vllm.own_replicas)
            with loading_advice(recipe.model.path):
                _start(self._ranks, recipe, recipe, longest, has_images)
            learner = ShardedLearner(self._ranks)
            if settings.engine == "vllm":
                yield learner, self._vllm(recipe, longest, learner, stack)
            else:
                yield learner, EmbeddedEngine(learner)

    def _vllm(self, recipe: Recipe, longest: int, learner: Learner, stack: ExitStack) -> VllmEngine:
        arguments = replica_arguments(recipe, longest, self._ranks)
        is_shared = not recipe.placement.vllm.own_replicas
        stays_warm = is_shared and self._is_served
        settings = (arguments, bool(recipe.model.lora), _revision(arguments["model"]))
        if is_shared:
            handles, is_warm = self._ranks.first("replicas.take", settings, self._sites())
            replicas = Actors("vLLM replica", handles)
        else:
            variables = ONLY_ITS_OWN_GPUS if self.placement.device == "cuda" else None
            replicas, is_warm = start_in(self._own, ReplicaHost, "vLLM replica", variables), False
        engine: VllmEngine | None = None

        @stack.callback
        def leave() -> None:
            if stays_warm and engine and engine.is_asleep and replicas.is_sound and self._ranks.is_sound:
                with suppress(VerlcError):
                    self._ranks.first("replicas.keep", settings)
            else:
                replicas.release()
                replicas.kill()

        if is_warm:
            self._progress.note("using the server's vLLM, which the last job left asleep")
        else:
            with refusing(f"vLLM cannot start with {recipe.model.path}"):
                _start(replicas, recipe, arguments, is_shared)
        engine = VllmEngine(recipe.placement, learner, self._ranks, replicas, is_warm)
        return engine

    def _sites(self) -> list[Site]:
        """Ranks are in the order of their nodes, so each replica takes the devices of the next few."""
        size = self.placement.vllm.tensor_parallel
        if self.workers_per_node % size:
            raise VerlcError(
                f"`placement.vllm.tensor_parallel` is {size}, which does not divide the workers of every node",
                "lower it: a replica cannot span nodes",
            )
        found: list[Whereabouts] = self._ranks.each("whereabouts")
        teams = [found[start : start + size] for start in range(0, len(found), size)]
        return [(team[0].node, [gpu for where in team for gpu in where.gpus]) for team in teams]


def _revision(model: str) -> object:
    """A replica reads the model's files only once, so it is stale if they change."""
    if not Path(model).is_dir():
        return identify(model)
    return {
        file.name: (file.stat().st_size, file.stat().st_mtime_ns) for file in Path(model).iterdir() if file.is_file()
    }


def _start(actors: Actors, recipe: Recipe, *arguments: Any) -> None:
    actors.each("enter", str(Path.cwd()), get_token(), commits_of(recipe))
    actors.each("start", *arguments)
