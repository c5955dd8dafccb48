"""A job's workers on Ray: its own, or those of a server."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from verlc.errors import VerlcError
from verlc.recipe.model import Placement, Recipe
from verlc_runtime.cluster.actors import Actors, bundle, reserved, start_in, start_ranks
from verlc_runtime.cluster.desk import claimed, find_desk, served_ranks
from verlc_runtime.cluster.hosts import ReplicaHost, Whereabouts
from verlc_runtime.cluster.learner import ShardedLearner
from verlc_runtime.devices import resolve_placement
from verlc_runtime.failures import loading_advice
from verlc_runtime.learner.protocol import Learner
from verlc_runtime.progress import Progress
from verlc_runtime.rollout.embedded import EmbeddedEngine
from verlc_runtime.rollout.engine import RolloutEngine
from verlc_runtime.rollout.vllm_engine import VllmEngine


def choose_device(wanted: str) -> str:
    return ("cuda" if ray.cluster_resources().get("GPU") else "cpu") if wanted == "auto" else wanted


class Cluster:
    """Ray must be connected. All that it starts ends with `stack`."""

    def __init__(self, recipe: Recipe, progress: Progress, stack: ExitStack) -> None:
        placement = recipe.placement
        if desk := find_desk():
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
        self.hardware = min((where.hardware for where in found), key=lambda hardware: hardware.memory)
        self.workers_per_node = math.gcd(*Counter(where.node for where in found).values())
        self.placement = resolve_placement(placement, self.hardware)

    @contextmanager
    def workers(self, recipe: Recipe, longest: int, has_images: bool) -> Iterator[tuple[Learner, RolloutEngine]]:
        if not self._ranks.is_sound:
            self._ranks = self._get_ranks()
        with ExitStack() as stack:
            with loading_advice(recipe.model.path):
                stack.callback(self._ranks.release)
                self._start(self._ranks, recipe, longest, has_images)
                learner = ShardedLearner(self._ranks)
                engine: RolloutEngine = EmbeddedEngine(learner)
                if recipe.placement.engine == "vllm":
                    replicas = self._replicas()
                    stack.callback(replicas.kill)
                    stack.callback(replicas.release)
                    self._start(replicas, recipe, longest, learner.facts().lora_rank)
                    engine = VllmEngine(learner, self._ranks, replicas)
            yield learner, engine

    def _start(self, actors: Actors, *arguments: object) -> None:
        actors.each("enter", str(Path.cwd()))
        actors.each("start", *arguments)

    def _replicas(self) -> Actors:
        if self.placement.vllm.own_replicas:
            return start_in(self._own, ReplicaHost, "vLLM replica")
        size = self.placement.vllm.tensor_parallel
        by_node: dict[str, list[Whereabouts]] = defaultdict(list)
        for where in self._ranks.each("whereabouts"):
            by_node[where.node].append(where)
        if any(len(ranks) % size for ranks in by_node.values()):
            raise VerlcError(
                f"`placement.vllm.tensor_parallel` is {size}, which does not divide the workers of every node",
                "lower it: a replica cannot span nodes",
            )
        teams = [ranks[start : start + size] for ranks in by_node.values() for start in range(0, len(ranks), size)]
        return Actors("vLLM replica", list(map(_replica_beside, teams)))


def _replica_beside(ranks: list[Whereabouts]) -> object:
    """It asks Ray for nothing, and is shown the GPUs that the ranks hold."""
    gpus = ",".join(gpu for where in ranks for gpu in where.gpus)
    variables = {"CUDA_VISIBLE_DEVICES": gpus, "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}
    beside = NodeAffinitySchedulingStrategy(ranks[0].node, soft=False)
    environment = {"env_vars": variables} if gpus else {}
    return ray.remote(ReplicaHost).options(num_cpus=0, scheduling_strategy=beside, runtime_env=environment).remote()
