"""The learner's end of a weight transfer to vLLM."""

from dataclasses import dataclass
from typing import Any

import peft
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from verlc.errors import VerlcError
from verlc_runtime.learner.ranks import Ranks
from verlc_runtime.models.policy import Policy
from verlc_runtime.models.sources import sees_images

BUCKET_ELEMENTS = 2**27


@dataclass(frozen=True)
class Bucket:
    """Some of the actor's weights, under their names in a saved model. With an `adapter`, it is the whole of that."""

    tensors: dict[str, Tensor]
    adapter: dict[str, Any] | None = None


class Sender:
    def __init__(self, actor: Policy, ranks: Ranks) -> None:
        self._actor, self._ranks = actor, ranks

    def count(self) -> int:
        _refuse_adapters_on_vision(self._actor)
        return len(self._buckets())

    def _buckets(self) -> list[dict[str, Tensor]]:
        buckets: list[dict[str, Tensor]] = [{}]
        size = 0
        for name, weight in self._actor.model.named_parameters():
            if not weight.requires_grad:
                continue
            if size and size + weight.numel() > BUCKET_ELEMENTS and not self._actor.has_adapter:
                buckets.append({})
                size = 0
            buckets[-1][name] = weight
            size += weight.numel()
        return buckets

    def bucket(self, index: int) -> Bucket | None:
        model, precision = self._actor.model, self._actor.precision
        weights = self._buckets()[index].items()
        tensors = {name: self._ranks.whole(weight.detach().to(precision)).cpu() for name, weight in weights}
        if self._ranks.rank:
            return None
        if self._actor.has_adapter:
            named = peft.get_peft_model_state_dict(model, tensors, save_embedding_layers=False)
            return Bucket(named, model.active_peft_config.to_dict())
        return Bucket(revert_weight_conversion(model, tensors))


def _refuse_adapters_on_vision(policy: Policy) -> None:
    if not (policy.has_adapter and sees_images(policy.stock.config)):
        return
    language = set(policy.stock.get_decoder().parameters())
    for name, weight in policy.stock.named_parameters():
        if weight.requires_grad and weight not in language:
            raise VerlcError(
                f"vLLM would sample without the adapter `{name}`, which is outside the language model",
                "set `model.lora.exclude_modules` to '.*(visual|vision|connector).*', or use `--engine embedded`",
            )
