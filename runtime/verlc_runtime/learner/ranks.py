"""A learner's place among its peers. This one has none; `cluster.shards` has the form with FSDP."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from verlc_runtime.models.loading import Reader, read_weights
from verlc_runtime.models.trunk import SequenceSplit, Trunk

T = TypeVar("T")


class Ranks:
    rank, count = 0, 1
    shard_size = 1
    """So many neighbouring ranks hold one copy of the weights between them."""
    sequence_split: SequenceSplit | None = None

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.read: Reader = read_weights

    def place(self, trunk: Trunk, offload: bool) -> dict[str, Tensor]:
        """Move a model from the host to where it works, in its precision. Returns its weights as they were read.

        Those that train are the optimiser's masters: the gradients add up there, in float32.
        """
        masters: dict[str, Tensor] = {}
        for name, weight in trunk.model.named_parameters():
            masters[name] = weight
            if weight.dtype != trunk.precision or (offload and weight.requires_grad):
                home = self.device if weight.requires_grad and not offload else weight.device
                masters[name] = weight.detach().to(home, copy=weight.requires_grad).requires_grad_(weight.requires_grad)
                weight.data = weight.data.to(trunk.precision)
                if weight.requires_grad:
                    weight.register_post_accumulate_grad_hook(partial(_pass_gradient, masters[name]))
        trunk.to(self.device).device = self.device
        return masters

    def share(self, value: T) -> list[T]:
        """Each rank's value, in order."""
        return [value]

    def part(self, tensor: Tensor) -> Tensor:
        """The rows of a weight that this rank holds."""
        return tensor

    def whole(self, tensor: Tensor) -> Tensor:
        return tensor

    def add_over_copies(self, gradients: Sequence[Tensor]) -> None:
        """Add, in place, those of the ranks that hold the same rows."""

    @contextmanager
    def alone(self, trunk: Trunk) -> Iterator[None]:
        """Inside, one call of the trunk can do any amount of work without waiting for another rank."""
        yield

    @contextmanager
    def together(self, trunk: Trunk, reshard: bool) -> Iterator[None]:
        """For passes that all ranks make. If one runs out of memory, all raise that, and are fit to start again."""
        yield

    def before_pass(self, trunk: Trunk, number: int, count: int) -> None:
        """Inside `together`, before each of the `count` forward and backward passes of an update."""


def _pass_gradient(master: Tensor, weight: Tensor) -> None:
    assert weight.grad is not None
    gradient, weight.grad = weight.grad.to(master.device), None
    master.grad = gradient.to(master.dtype) if master.grad is None else master.grad.add_(gradient)
