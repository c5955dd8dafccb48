"""A learner's rank among several, with each model sharded over them by FSDP2."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, FSDPModule, MixedPrecisionPolicy, OffloadPolicy, fully_shard
from torch.distributed.tensor import DTensor

from verlc.recipe.model import Placement
from verlc_runtime.cluster.oom_sync import CheckedAllGather, CheckedReduceScatter, OomSync
from verlc_runtime.cluster.sharded_loading import ShardReader
from verlc_runtime.cluster.ulysses import Ulysses
from verlc_runtime.learner.ranks import Ranks
from verlc_runtime.models.backbone import Backbone
from verlc_runtime.models.loading import replace_weights

T = TypeVar("T")


class FsdpRanks(Ranks):
    def __init__(self, device: torch.device, placement: Placement) -> None:
        super().__init__(device)
        self.rank, self.count = distributed.get_rank(), distributed.get_world_size()
        self.shard_size = placement.shard_size or self.count
        self._mesh = _mesh_of_groups(distributed.group.WORLD, self.shard_size, device.type)
        self.read = self._reader = ShardReader(DeviceMesh.from_group(self._mesh.get_group("within"), "cpu"))
        self._oom_sync, self._reshard = OomSync(), True
        if (ways := placement.sequence_parallel or 1) > 1:
            mesh = _mesh_of_groups(distributed.group.WORLD, ways, device.type)
            self.sequence_split = Ulysses(mesh.get_group("within"), self._oom_sync)

    @torch.no_grad()
    def place(self, backbone: Backbone, offload: bool) -> dict[str, Tensor]:
        rows = {name: self._reader.rows(name, weight) for name, weight in backbone.named_parameters()}
        buffers = dict(backbone.named_buffers(remove_duplicate=False))
        replace_weights(
            backbone, lambda weight: nn.Parameter(weight.new_empty(weight.shape, device="meta"), weight.requires_grad)
        )
        self._shard(backbone, offload)
        backbone.to_empty(device="cpu" if offload else self.device).device = self.device
        for name, weight in backbone.named_parameters():
            self.local_shard(weight).copy_(rows.pop(name))
        for name, buffer in buffers.items():
            owner, _, attribute = name.rpartition(".")
            setattr(backbone.get_submodule(owner), attribute, buffer.to(self.device))
        # FSDP notes at its first call which weights train. That must not be a call with the adapter turned off.
        backbone(lambda: None)
        return dict(backbone.model.named_parameters())

    def _shard(self, backbone: Backbone, offload: bool) -> None:
        """A vision tower stays with the root, because not every rank has an image in every pass."""
        options: dict[str, Any] = {
            "mesh": self._mesh["within"],
            "reshard_after_forward": True,
            "mp_policy": MixedPrecisionPolicy(backbone.precision, torch.float32, cast_forward_inputs=False),
            "offload_policy": CPUOffloadPolicy(self.device.type == "cuda") if offload else OffloadPolicy(),
        }
        for module in (*backbone.layers, backbone):
            sharded = fully_shard(module, **options)
            # Each rank's loss is already its share of the whole update's.
            sharded.set_gradient_divide_factor(1.0)
            sharded.set_force_sum_reduction_for_comms(True)
            sharded.set_reduce_scatter_unused_params(True)
            sharded.set_custom_all_gather(CheckedAllGather(self._oom_sync))
            sharded.set_custom_reduce_scatter(CheckedReduceScatter(self._oom_sync))

    def all_gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.count
        distributed.all_gather_object(values, value)
        return values

    def local_shard(self, tensor: Tensor) -> Tensor:
        return tensor.to_local() if isinstance(tensor, DTensor) else tensor

    def full_tensor(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device).full_tensor() if isinstance(tensor, DTensor) else tensor  # type: ignore[attr-defined]

    def sum_over_replicas(self, gradients: Sequence[Tensor]) -> None:
        for gradient in gradients if self.shard_size < self.count else ():
            distributed.all_reduce(gradient, group=self._mesh.get_group("across"))

    @contextmanager
    def unsharded(self, backbone: Backbone) -> Iterator[None]:
        try:
            for unit in _units(backbone):
                _set_resharding(unit, False)
                unit.unshard()
            yield
        finally:
            for unit in _units(backbone):
                _set_resharding(unit, True)
                unit.reshard()

    @contextmanager
    def synchronised(self, backbone: Backbone, reshard: bool) -> Iterator[None]:
        self._reshard = reshard
        try:
            with self._oom_sync.voting(), nullcontext() if reshard else self.unsharded(backbone):
                yield
        except Exception:
            _reset_after_failure(backbone)
            raise

    def before_pass(self, backbone: Backbone, number: int, count: int) -> None:
        for unit in _units(backbone):
            unit.set_requires_gradient_sync(self._reshard or number == count - 1, recurse=False)
        if not self._reshard and number == 0 and count > 1:
            # FSDP cannot reduce a gradient that first appears in the last pass beside those that it has added up.
            for weight in backbone.parameters():
                weight.grad = torch.zeros_like(weight) if weight.requires_grad else None


@cache
def _mesh_of_groups(world: distributed.ProcessGroup, size: int, device: str) -> DeviceMesh:
    """Groups of `size` neighbouring ranks. They hold memory on the GPU, so a server's jobs share them."""
    return init_device_mesh(device, (world.size() // size, size), mesh_dim_names=("across", "within"))


def _units(backbone: Backbone) -> list[FSDPModule]:
    return [module for module in (backbone, *backbone.layers) if isinstance(module, FSDPModule)]


def _set_resharding(unit: FSDPModule, reshard: bool) -> None:
    unit.set_reshard_after_forward(reshard, recurse=False)
    unit.set_reshard_after_backward(reshard, recurse=False)


def _reset_after_failure(backbone: Backbone) -> None:
    units: list[Any] = _units(backbone)
    units[0].reset_iter_state()
    # That leaves the gradients that were not yet reduced.
    for group in (group for unit in units for group in unit._get_fsdp_state()._fsdp_param_groups):
        for weight in group.fsdp_params:
            weight.unsharded_accumulated_grad = None
            getattr(weight, "_unsharded_param", weight.sharded_param).grad = None
