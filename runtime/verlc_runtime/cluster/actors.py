"""What runs inside the Ray actors."""

import gc
import os
import socket
import sys
from dataclasses import dataclass
from datetime import timedelta
from operator import attrgetter
from typing import Any

import ray
import torch
from torch import distributed

from verlc.recipe.model import Model, Placement, Recipe
from verlc_runtime.cluster.replicas import Keeper
from verlc_runtime.cluster.fsdp import Shards
from verlc_runtime.devices import Hardware, find_hardware
from verlc_runtime.failures import WorkerLostError
from verlc_runtime.learner.worker import Worker
from verlc_runtime.models.loading import language_model_class
from verlc_runtime.models.quiet import quiet_libraries
from verlc_runtime.models.sources import PINNED, load_config
from verlc_runtime.rollout.replica import Replica

# Ranks wait for each other while the first reads or writes a whole model. A dead one is noticed by Ray, not by this.
COLLECTIVE_TIMEOUT = timedelta(hours=2)
LOST_WORKER_REMEDY = "look for a kill or a lack of memory in its node's logs, then `verlc train --resume` the run"
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_OWN_TOKEN = os.environ.get("HF_TOKEN", "")


@dataclass(frozen=True)
class Whereabouts:
    node: str
    pid: int
    gpus: list[str]
    hardware: Hardware


class Host:
    _held: Any = None

    def call(self, method: str, *arguments: Any) -> Any:
        """A method of its own, or else of the object that it holds."""
        with quiet_libraries():
            return attrgetter(method)(self if hasattr(self, method.partition(".")[0]) else self._held)(*arguments)

    def enter(self, folder: str, token: str | None, commits: dict[str, str]) -> None:
        """Take on the driver's view: its folder if this node has it, its hub login, and the models that it saw.

        The token comes in a call because Ray writes a runtime environment to its logs.
        """
        if os.path.isdir(folder):
            os.chdir(folder)
        # On a server, a job must not get the last one's.
        os.environ["HF_TOKEN"] = token or _OWN_TOKEN
        PINNED.clear()
        PINNED.update(commits)


class ReplicaHost(Host):
    def call(self, method: str, *arguments: Any) -> Any:
        try:
            return super().call(method, *arguments)
        except Exception as error:
            if self._held and self._held.has_lost_worker():
                raise WorkerLostError("a tensor-parallel worker of a vLLM replica died", LOST_WORKER_REMEDY) from error
            raise

    def start(self, arguments: dict[str, Any], is_beside_ranks: bool) -> None:
        # A replica never spans nodes, but one with devices of its own may get its weights from another.
        if is_beside_ranks or _address().startswith("127."):
            _stay_on_loopback()
        self._held = Replica(arguments)


class RankHost(Host):
    def __init__(self) -> None:
        self.replicas = Keeper(ReplicaHost)
        self._gpus = list(map(str, ray.get_runtime_context().get_accelerator_ids()["GPU"]))
        if self._gpus and torch.cuda.is_available():
            torch.cuda.set_device(gpu_index(self._gpus[0], torch.cuda.device_count()))
        # Once, so that a server's jobs choose the same sizes whether or not a vLLM is asleep on this GPU.
        self._hardware = find_hardware()

    def whereabouts(self) -> Whereabouts:
        return Whereabouts(ray.get_runtime_context().get_node_id(), os.getpid(), self._gpus, self._hardware)

    def listen(self) -> tuple[str, int]:
        """Left to itself, torch's store would listen on every interface."""
        self._listener = _listener()
        return _address(), self._listener.getsockname()[1]

    def free_address(self) -> tuple[str, int]:
        with _listener() as listener:
            return _address(), listener.getsockname()[1]

    def join(self, rank: int, count: int, neighbours: int, address: str, port: int, device: str) -> None:
        """`neighbours` ranks, this one included, share the node's cores."""
        if address.startswith("127."):
            _stay_on_loopback()
        torch.set_num_threads(max(1, (os.cpu_count() or 1) // neighbours))
        self._device = torch.device("cuda", torch.cuda.current_device()) if device == "cuda" else torch.device("cpu")
        listener = None if rank else self._listener.detach()
        store = distributed.TCPStore(address, port, count, not rank, COLLECTIVE_TIMEOUT, master_listen_fd=listener)  # type: ignore[attr-defined]
        backend = "cpu:gloo,cuda:nccl" if device == "cuda" else "gloo"
        distributed.init_process_group(backend, store=store, rank=rank, world_size=count, timeout=COLLECTIVE_TIMEOUT)

    def keep_warm(self, spec: Model) -> None:
        """Fetch and check the model, which leaves its files in the system's cache."""
        config = load_config(spec)
        Shards(self._device, Placement()).read(language_model_class(config), spec, config, torch.bfloat16)

    def start(self, recipe: Recipe, longest: int, has_images: bool) -> None:
        self.close()
        self._held = Worker(recipe, Shards(self._device, recipe.placement), longest, has_images)

    def close(self) -> None:
        self._held = None
        gc.collect()
        if self._device.type == "cuda":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()


def gpu_index(gpu: str, visible: int) -> int:
    """torch's number for the GPU that Ray assigned. Ray hides the others, unless it is told not to."""
    if visible == 1:
        return 0
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",").index(gpu) if listed else int(gpu)


def _address() -> str:
    address: str = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
    return address


def _listener() -> socket.socket:
    return socket.create_server((_address(), 0), family=socket.AF_INET6 if ":" in _address() else socket.AF_INET)


def _stay_on_loopback() -> None:
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(name, LOOPBACK)
