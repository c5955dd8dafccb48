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
from verlc_runtime.cluster.shards import Shards
from verlc_runtime.devices import Hardware, find_hardware
from verlc_runtime.learner.worker import Worker
from verlc_runtime.models.loading import language_model_class
from verlc_runtime.models.quiet import quiet_libraries
from verlc_runtime.models.sources import load_config
from verlc_runtime.rollout.replica import Replica

# Ranks wait for each other while the first reads or writes a whole model. A dead one is noticed by Ray, not by this.
COLLECTIVE_TIMEOUT = timedelta(hours=2)
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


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
            return attrgetter(method)(self if hasattr(self, method) else self._held)(*arguments)

    def whereabouts(self) -> Whereabouts:
        context = ray.get_runtime_context()
        return Whereabouts(context.get_node_id(), os.getpid(), context.get_accelerator_ids()["GPU"], find_hardware())

    def enter(self, folder: str) -> None:
        """A recipe's paths are relative to where `train` was called, which another node may not have."""
        if os.path.isdir(folder):
            os.chdir(folder)


class ReplicaHost(Host):
    def start(self, recipe: Recipe, longest: int, lora_rank: int | None) -> None:
        # A replica never spans nodes.
        _stay_on_loopback()
        self._held = Replica(recipe, longest, lora_rank)


class RankHost(Host):
    def listen(self) -> tuple[str, int]:
        """Left to itself, torch's store would listen on every interface."""
        address = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        self._listener = socket.create_server(
            (address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET
        )
        return address, self._listener.getsockname()[1]

    def join(self, rank: int, count: int, neighbours: int, address: str, port: int, device: str) -> None:
        """`neighbours` ranks, this one included, share the node's cores."""
        if address.startswith("127."):
            _stay_on_loopback()
        torch.set_num_threads(max(1, (os.cpu_count() or 1) // neighbours))
        self._device = torch.device("cuda", 0) if device == "cuda" else torch.device("cpu")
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


def _stay_on_loopback() -> None:
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(name, LOOPBACK)
