"""The learner's end of a weight transfer to vLLM."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import peft
import torch
from torch import Tensor, nn
from transformers.core_model_loading import revert_weight_conversion

from verlc.recipe.limits import BUCKET_ELEMENTS
from verlc_runtime.learner.ranks import Ranks
from verlc_runtime.models.loading import saved_buffers
from verlc_runtime.models.policy import Policy
from verlc_runtime.models.sources import sees_images
from verlc_runtime.rollout.transport import Broadcast, ByReference, CudaIpc, SharedMemory, UpdateInfo, Weights


class WeightSender:
    """It passes tensors by reference until `use_ipc` or `use_broadcast` is called."""

    def __init__(self, actor: Policy, ranks: Ranks, has_images: bool) -> None:
        self._actor, self._ranks, self._has_images = actor, ranks, has_images
        self._transport: ByReference | None = ByReference()
        self._buckets: list[Weights] = []

    def adapter(self) -> dict[str, Any] | None:
        """PEFT's config, if only an adapter trains."""
        return self._actor.model.active_peft_config.to_dict() if self._actor.has_adapter else None

    def vision_adapter(self) -> str | None:
        """The name of an adapter's weight that trains outside the language model."""
        if not (self._actor.has_adapter and self._has_images):
            return None
        stock = self._actor.stock
        language = set(stock.get_decoder().parameters())
        return next((name for name, one in stock.named_parameters() if one.requires_grad and one not in language), None)

    def _adapter_weights(self) -> Weights:
        """Without images, a vision tower never runs, so its adapters are left out."""
        stock = self._actor.stock
        is_idle = sees_images(stock.config) and not self._has_images
        used = [stock.get_decoder(), stock.get_output_embeddings()] if is_idle else [stock]
        trained = {weight for part in used for weight in part.parameters() if weight.requires_grad}
        return {name: weight for name, weight in self._actor.model.named_parameters() if weight in trained}

    def use_ipc(self) -> None:
        self._transport = CudaIpc() if self._ranks.device.type == "cuda" else SharedMemory()

    def use_broadcast(self, rendezvous: dict[str, Any]) -> None:
        """The first rank sends, and the others only help it to gather."""
        self._transport = None if self._ranks.rank else Broadcast(rendezvous, self._ranks.device)

    def begin(self) -> int:
        """The number of buckets in this sync. An adapter is one."""
        model = self._actor.model
        if self._actor.has_adapter:
            self._buckets = [self._adapter_weights()]
        else:
            # Frozen weights go too, because a sleeping vLLM drops them all.
            self._buckets = list(_in_buckets(dict(model.named_parameters())))
            buffers = saved_buffers(model)
            for dtype in dict.fromkeys(buffer.dtype for buffer in buffers.values()):
                self._buckets.append({name: buffer for name, buffer in buffers.items() if buffer.dtype == dtype})
        return len(self._buckets)

    def bucket(self, index: int) -> Weights:
        """Whole tensors of one type, under their names in a saved model. Every rank must call it."""
        model, tensors = self._actor.model, {}
        for name, tensor in self._buckets[index].items():
            dtype = self._actor.precision if isinstance(tensor, nn.Parameter) else tensor.dtype
            tensors[name] = self._ranks.full_tensor(tensor.detach().to(dtype))
        if self._actor.has_adapter:
            return dict(peft.get_peft_model_state_dict(model, tensors, save_embedding_layers=False))
        return dict(revert_weight_conversion(model, tensors))

    def export(self, index: int) -> UpdateInfo:
        """What vLLM needs to fetch the bucket, valid until the next call. It is empty on a rank that does not send."""
        if not self._transport:
            self.bucket(index)
            return {}
        self._transport.release()
        return self._transport.export(self.bucket(index))

    def broadcast(self) -> None:
        if isinstance(self._transport, Broadcast):
            self._transport.send()

    def finish(self) -> None:
        """vLLM's cache wakes next, in the memory that the buckets took."""
        self._buckets = []
        if self._transport:
            self._transport.release()
        if self._ranks.device.type == "cuda" and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            torch.cuda.empty_cache()


def _in_buckets(weights: Weights) -> Iterator[Weights]:
    """Sibling modules stay together, since a saved model or vLLM may fuse them."""
    bucket: Weights = {}
    size = 0
    for _, names in groupby(weights, lambda name: name.rsplit(".", 2)[0]):
        siblings = {name: weights[name] for name in names}
        more = sum(map(Tensor.numel, siblings.values()))
        if bucket and size + more > BUCKET_ELEMENTS:
            yield bucket
            bucket, size = {}, 0
        bucket |= siblings
        size += more
    yield bucket
