"""The vLLM replicas that share the ranks' devices. The first rank owns them, so on a server they outlive a job."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

ANSWER_SECONDS = 30
LEAVE_GPUS_ALONE = "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"
# vLLM takes the first GPUs that it sees, so Ray must hide the others even where the user has said not to.
ONLY_ITS_OWN_GPUS = {LEAVE_GPUS_ALONE: "0"}

Site = tuple[str, list[str]]
"""A replica's node and GPUs."""


class Keeper:
    def __init__(self, host: type) -> None:
        self._host = host
        self._handles: list[Any] = []
        self._settings: object = None
        """Those of replicas that a job has left asleep. A job that was killed leaves none."""

    def take(self, settings: object, sites: Sequence[Site]) -> tuple[list[Any], bool]:
        """The replicas, and whether they are warm. Others have yet to be started."""
        is_warm = settings == self._settings and self._answer()
        if not is_warm:
            self.stop()
            self._handles = [self._spawn(*site) for site in sites]
        self._settings = None
        return self._handles, is_warm

    def keep(self, settings: object) -> None:
        self._settings = settings

    def stop(self, unless_asleep: bool = False) -> None:
        if not (unless_asleep and self._settings):
            for handle in self._handles:
                ray.kill(handle)
            self._handles, self._settings = [], None

    def _answer(self) -> bool:
        with suppress(RayError):
            return bool(ray.get([handle.call.remote("check") for handle in self._handles], timeout=ANSWER_SECONDS))
        return False

    def _spawn(self, node: str, gpus: list[str]) -> Any:
        """It asks Ray for nothing, and is shown the GPUs that the ranks hold."""
        environment = {"env_vars": {"CUDA_VISIBLE_DEVICES": ",".join(gpus), LEAVE_GPUS_ALONE: "1"}} if gpus else {}
        beside = NodeAffinitySchedulingStrategy(node, soft=False)
        return ray.remote(self._host).options(num_cpus=0, scheduling_strategy=beside, runtime_env=environment).remote()
