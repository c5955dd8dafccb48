"""How a worker's weights are spread over ranks. This base class is for one process; `cluster.fsdp` extends it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from verlc_runtime.models.backbone import Backbone, SequenceSplit
from verlc_runtime.models.loading import Reader, read_weights

T = TypeVar("T")


class Ranks:
    rank, count = 0, 1
    shard_size = 1
    """The number of neighbouring ranks over which one copy of the weights is sharded."""
    sequence_split: SequenceSplit | None = None

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.read: Reader = read_weights

    def place(self, backbone: Backbone, offload: bool) -> dict[str, Tensor]:
        """Move a model from the CPU to its device, in its precision. Returns its weights in the type that was read.

        Of these, the trained ones are the optimiser's master weights. Gradients accumulate there, in float32.
        """
        masters: dict[str, Tensor] = {}
        for name, weight in backbone.model.named_parameters():
            masters[name] = weight
            if weight.dtype != backbone.precision or (offload and weight.requires_grad):
                home = self.device if weight.requires_grad and not offload else weight.device
                masters[name] = weight.detach().to(home, copy=weight.requires_grad).requires_grad_(weight.requires_grad)
                weight.data = weight.data.to(backbone.precision)
                if weight.requires_grad:
                    weight.register_post_accumulate_grad_hook(partial(_pass_gradient, masters[name]))
        backbone.to(self.device).device = self.device
        return masters

    def all_gather(self, value: T) -> list[T]:
        """Each rank's value, in order."""
        return [value]

    def local_shard(self, tensor: Tensor) -> Tensor:
        """The rows of a weight that this rank holds."""
        return tensor

    def full_tensor(self, tensor: Tensor) -> Tensor:
        return tensor

    def sum_over_replicas(self, gradients: Sequence[Tensor]) -> None:
        """Sum the gradients, in place, over the ranks that hold the same shard."""

    @contextmanager
    def unsharded(self, backbone: Backbone) -> Iterator[None]:
        """In this block a rank has all the weights, so that it can work without waiting for the others."""
        yield

    @contextmanager
    def synchronised(self, backbone: Backbone, reshard: bool) -> Iterator[None]:
        """For passes that all ranks make. If one runs out of memory, all raise that error, and can try again."""
        yield

    def before_pass(self, backbone: Backbone, number: int, count: int) -> None:
        """Inside `synchronised`, before each of the `count` forward and backward passes of an update."""


def _pass_gradient(master: Tensor, weight: Tensor) -> None:
    assert weight.grad is not None
    gradient, weight.grad = weight.grad.to(master.device), None
    master.grad = gradient.to(master.dtype) if master.grad is None else master.grad.add_(gradient)
