"""A learner's place among its peers. This one has none; `cluster.shards` has the form with FSDP."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor

from verlc_runtime.models.loading import Reader, read_weights
from verlc_runtime.models.trunk import Trunk

T = TypeVar("T")


class Ranks:
    rank, count = 0, 1

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.read: Reader = read_weights

    def place(self, trunk: Trunk) -> None:
        """Move a model from the host to where it works."""
        trunk.to(self.device).device = self.device

    def share(self, value: T) -> list[T]:
        """Each rank's value, in order."""
        return [value]

    def part(self, tensor: Tensor) -> Tensor:
        """The rows of a weight that this rank holds."""
        return tensor

    def whole(self, tensor: Tensor) -> Tensor:
        return tensor

    @contextmanager
    def alone(self, trunk: Trunk) -> Iterator[None]:
        """Inside, one call of the trunk can do any amount of work without waiting for another rank."""
        yield
