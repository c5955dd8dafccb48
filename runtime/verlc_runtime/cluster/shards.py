"""A learner's rank among several, with each model sharded over them by FSDP2."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, FSDPModule, MixedPrecisionPolicy, OffloadPolicy, fully_shard
from torch.distributed.tensor import DTensor

from verlc.recipe.model import Placement
from verlc_runtime.learner.ranks import Ranks
from verlc_runtime.models.loading import read_shapes, read_weights
from verlc_runtime.models.trunk import Trunk

T = TypeVar("T")


class Shards(Ranks):
    def __init__(self, device: torch.device, placement: Placement) -> None:
        super().__init__(device)
        self.rank, self.count = distributed.get_rank(), distributed.get_world_size()
        self.read = read_shapes if self.rank else read_weights
        self._offload = placement.offload
        self._mesh = init_device_mesh(device.type, (self.count,))

    @torch.no_grad()
    def place(self, trunk: Trunk) -> None:
        loaded = {name: tensor.data for name, tensor in (*trunk.named_parameters(), *trunk.named_buffers())}
        _empty(trunk, self.share({name: tensor.dtype for name, tensor in loaded.items()})[0])
        self._shard(trunk)
        trunk.to_empty(device="cpu" if self._offload else self.device).device = self.device
        for name, tensor in (*trunk.named_parameters(), *trunk.named_buffers()):
            if self.rank:
                whole = torch.empty(tensor.shape, dtype=tensor.dtype, device=self.device)
            else:
                whole = loaded.pop(name).to(self.device).contiguous()
            distributed.broadcast(whole, 0)
            if isinstance(tensor, DTensor):
                start = self.rank * -(-len(whole) // self.count)
                self.part(tensor).copy_(whole[start : start + len(self.part(tensor))])
            else:
                owner, _, attribute = name.rpartition(".")
                setattr(trunk.get_submodule(owner), attribute, whole)
        # FSDP notes at its first call which weights train. That must not be a call with the adapter turned off.
        trunk(lambda: None)

    def _shard(self, trunk: Trunk) -> None:
        """A vision tower stays with the root, because not every rank has an image in every pass."""
        options: dict[str, Any] = {
            "mesh": self._mesh,
            "reshard_after_forward": True,
            "mp_policy": MixedPrecisionPolicy(trunk.precision, torch.float32, cast_forward_inputs=False),
            "offload_policy": CPUOffloadPolicy(self.device.type == "cuda") if self._offload else OffloadPolicy(),
        }
        for module in (*trunk.layers, trunk):
            sharded = fully_shard(module, **options)
            # Each rank's loss is already its share of the whole update's.
            sharded.set_gradient_divide_factor(1.0)
            sharded.set_force_sum_reduction_for_comms(True)
            sharded.set_reduce_scatter_unused_params(True)

    def share(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.count
        distributed.all_gather_object(values, value)
        return values

    def part(self, tensor: Tensor) -> Tensor:
        return tensor.to_local() if isinstance(tensor, DTensor) else tensor

    def whole(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device).full_tensor() if isinstance(tensor, DTensor) else tensor  # type: ignore[attr-defined]

    @contextmanager
    def alone(self, trunk: Trunk) -> Iterator[None]:
        modules = [module for module in trunk.modules() if isinstance(module, FSDPModule)]
        for module in modules:
            module.set_reshard_after_forward(False, recurse=False)
            module.unshard()
        try:
            yield
        finally:
            for module in modules:
                module.set_reshard_after_forward(True, recurse=False)
                module.reshard()


def _empty(trunk: Trunk, dtypes: dict[str, torch.dtype]) -> None:
    """Swap each tensor for one without memory, of the first rank's type. `Module.to` would untie tied weights."""
    swaps: dict[int, Tensor] = {}
    for name, tensor in (*trunk.named_parameters(remove_duplicate=False), *trunk.named_buffers(remove_duplicate=False)):
        if id(tensor) not in swaps:
            shape = torch.empty(tensor.shape, dtype=dtypes[name], device="meta")
            swaps[id(tensor)] = nn.Parameter(shape, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else shape
        owner, _, attribute = name.rpartition(".")
        setattr(trunk.get_submodule(owner), attribute, swaps[id(tensor)])
