"""The vLLM replicas that share the ranks' devices. The first rank owns them, so on a server they outlive a job."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

ANSWER_SECONDS = 30
KEEP_VISIBLE_GPUS = "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"
# vLLM takes the first GPUs that it sees, so Ray must hide the others even where the user has said not to.
HIDE_OTHER_GPUS = {KEEP_VISIBLE_GPUS: "0"}

A = TypeVar("A")


class ReplicaLocation(NamedTuple):
    node: str
    gpus: list[str]


class ReplicaManager:
    def __init__(self, actor: type[A], check: Callable[[A], None]) -> None:
        """`check` raises if a replica is broken."""
        self._actor: type = actor
        self._check: object = check
        self._handles: list[Any] = []
        self._settings: object = None
        """Those of the replicas that a job has left asleep. A job that was killed leaves none."""

    def acquire(self, settings: object, locations: Sequence[ReplicaLocation]) -> tuple[list[Any], bool]:
        """The replicas' actors, and whether vLLM already runs in them."""
        is_running = settings == self._settings and self._are_healthy()
        if not is_running:
            self.stop()
            self._handles = [self._spawn(*location) for location in locations]
        self._settings = None
        return self._handles, is_running

    def keep(self, settings: object) -> None:
        """For the next job that has the same settings."""
        self._settings = settings

    def stop(self, unless_kept: bool = False) -> None:
        if not (unless_kept and self._settings):
            for handle in self._handles:
                ray.kill(handle)
            self._handles, self._settings = [], None

    def _are_healthy(self) -> bool:
        with suppress(RayError):
            return bool(ray.get([handle.call.remote(self._check) for handle in self._handles], timeout=ANSWER_SECONDS))
        return False

    def _spawn(self, node: str, gpus: list[str]) -> Any:
        """The actor reserves no resources. It uses the GPUs that the ranks have reserved."""
        environment = {"env_vars": {"CUDA_VISIBLE_DEVICES": ",".join(gpus), KEEP_VISIBLE_GPUS: "1"}} if gpus else {}
        on_node = NodeAffinitySchedulingStrategy(node, soft=False)
        return (
            ray.remote(self._actor).options(num_cpus=0, scheduling_strategy=on_node, runtime_env=environment).remote()
        )
