"""The sending ends of vLLM's weight transfer. Each makes the `update_info` that `receiver` hands to vLLM's engine."""

import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import IO, Any

import torch
from torch import Tensor, distributed
from torch.multiprocessing.reductions import reduce_tensor

from verlc_runtime.rollout.importing import import_vllm, keeping_torch_settings

Weights = dict[str, Tensor]
UpdateInfo = dict[str, Any]

SHARED_MEMORY = "/dev/shm" if os.path.isdir("/dev/shm") else None
GLOO_TIMEOUT = timedelta(minutes=30)


class ByReference:
    """To vLLM in this process."""

    def export(self, weights: Weights) -> UpdateInfo:
        return {"weights": weights}

    def release(self) -> None:
        """Free what was exported, once vLLM has loaded it."""


class CudaIpc(ByReference):
    """To a vLLM worker in another process on this GPU."""

    _held: Weights | None = None

    def export(self, weights: Weights) -> UpdateInfo:
        with _without_expandable_segments():
            self._held = _in_one_buffer(weights)
        torch.cuda.synchronize()
        gpu = str(torch.cuda.get_device_properties(torch.cuda.current_device()).uuid)
        handles = [{gpu: reduce_tensor(tensor)[1]} for tensor in self._held.values()]  # type: ignore[no-untyped-call]
        return {**_layout(weights), "ipc_handles": handles}

    def release(self) -> None:
        # vLLM may keep a tensor until its layer is whole. torch counts that, and frees it in a later collection.
        self._held = None
        torch.cuda.ipc_collect()  # type: ignore[no-untyped-call]


class SharedMemory(ByReference):
    """What stands in for CUDA IPC on a CPU."""

    _file: IO[bytes] | None = None

    def export(self, weights: Weights) -> UpdateInfo:
        self._file = tempfile.NamedTemporaryFile(prefix="verlc-", dir=SHARED_MEMORY)  # noqa: SIM115
        torch.save(_in_one_buffer(weights), self._file.name)
        return {"file": self._file.name}

    def release(self) -> None:
        if self._file:
            self._file.close()


class Broadcast(ByReference):
    """To replicas with devices of their own. They join as this is made, and receive while `send` runs."""

    def __init__(self, rendezvous: dict[str, Any], device: torch.device) -> None:
        self._held: Weights = {}
        self._stream = torch.cuda.current_stream() if device.type == "cuda" else None
        with keeping_torch_settings():
            import_vllm()
            from vllm.distributed.weight_transfer.nccl_common import trainer_init

            if self._stream is None:
                self._group: Any = GlooGroup(rank=0, **rendezvous)
            else:
                # vLLM moves the thread to a stream of its own, and leaving the block moves it back.
                with torch.cuda.stream(self._stream):
                    self._group = trainer_init(rendezvous)
        weakref.finalize(self, self._group.destroy).atexit = False

    def export(self, weights: Weights) -> UpdateInfo:
        self._held = weights
        return _layout(weights)

    def send(self) -> None:
        for tensor in self._held.values():
            self._group.broadcast(tensor.contiguous(), src=0, stream=self._stream)
        if self._stream is not None:
            self._stream.synchronize()

    def release(self) -> None:
        self._held = {}


class GlooGroup:
    """What stands in for vLLM's NCCL communicator on a CPU."""

    def __init__(self, master_address: str, master_port: int, world_size: int, rank: int) -> None:
        from vllm.distributed.utils import StatelessProcessGroup

        self._meeting = StatelessProcessGroup.create(master_address, master_port, rank, world_size)
        self._group: Any = distributed.ProcessGroupGloo(self._meeting.store, rank, world_size, GLOO_TIMEOUT)

    def broadcast(self, tensor: Tensor, src: int, stream: object) -> None:
        self._group.broadcast(tensor, src).wait()

    def destroy(self) -> None:
        self._group = None


def _layout(weights: Weights) -> UpdateInfo:
    return {
        "names": list(weights),
        "dtype_names": [str(tensor.dtype).removeprefix("torch.") for tensor in weights.values()],
        "shapes": [list(tensor.shape) for tensor in weights.values()],
    }


@contextmanager
def _without_expandable_segments() -> Iterator[None]:
    """Sharing an expandable segment takes `pidfd_getfd`, a system call that many containers forbid."""
    if "expandable_segments" not in os.getenv("PYTORCH_CUDA_ALLOC_CONF", "") + os.getenv("PYTORCH_ALLOC_CONF", ""):
        yield
        return
    with keeping_torch_settings():
        import_vllm()
        from vllm.device_allocator import alloc_conf

    settings = alloc_conf.current_alloc_conf()
    alloc_conf.set_alloc_conf(alloc_conf.with_conf_flag(settings, "expandable_segments", False))
    try:
        yield
    finally:
        alloc_conf.set_alloc_conf(settings)


def _in_one_buffer(weights: Weights) -> Weights:
    """A handle shares a whole storage, and opening one is slow. So there is one, with nothing else in it."""
    buffer = torch.cat([tensor.flatten() for tensor in weights.values()])
    parts = torch.split(buffer, [tensor.numel() for tensor in weights.values()])
    return {name: part.view(tensor.shape) for (name, tensor), part in zip(weights.items(), parts, strict=True)}
