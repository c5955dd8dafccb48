"""Moving what the learner does not need while vLLM samples from their shared GPU to the CPU, and back."""

from collections.abc import Iterator

import torch
from torch import Tensor

from verlc_runtime.devices import wait_for
from verlc_runtime.learner.models import Models
from verlc_runtime.learner.ranks import Ranks


class Offloader:
    def __init__(self, models: Models, ranks: Ranks) -> None:
        self._models, self._ranks = models, ranks
        self._offloaded: list[Tensor] = []

    @torch.no_grad()
    def offload(self) -> None:
        if self._offloaded:
            return
        device = self._ranks.device
        self._offloaded = [tensor for tensor in self._idle_tensors() if tensor.device.type == device.type]
        for tensor in self._offloaded:
            tensor.data = tensor.to("cpu", non_blocking=True, copy=True)
        wait_for(device)

    @torch.no_grad()
    def reload(self) -> None:
        while self._offloaded:
            tensor = self._offloaded.pop()
            tensor.data = tensor.to(self._ranks.device, non_blocking=True, copy=True)

    def _idle_tensors(self) -> Iterator[Tensor]:
        """Those that a weight transfer does not read. FSDP's shards of the weights are small, and stay."""
        for train_state in self._models.train_states.values():
            yield from train_state.optimiser_tensors()
        for backbone in self._models.backbones:
            if backbone is not self._models.actor or backbone.has_adapter:
                frozen = (weight for weight in backbone.parameters() if not weight.requires_grad)
                yield from (weight for weight in frozen if self._ranks.local_shard(weight) is weight)
