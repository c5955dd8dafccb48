"""One model's memory on one GPU under FSDP or VeOmni, which is FSDP2 with expert parallelism."""

from dataclasses import dataclass

from verlc.recipe.batches import MicroBatches
from verlc.tools.plan.layout import SettingGroup
from verlc.tools.plan.memory import FUSED_TOKENS, HALF, SINGLE, Parts, bytes_of, inference_bytes, largest, layer_bytes
from verlc.tools.plan.models import ModelSize


@dataclass(frozen=True)
class FsdpModel(ModelSize):
    """It computes in bfloat16, whatever it stores."""

    settings: SettingGroup
    gpus: int

    @property
    def _size(self) -> int:
        if (keeps_single := self.settings.get("mixed_precision")) is not None:
            return SINGLE if keeps_single else HALF
        return bytes_of(self.settings.get("weights_dtype", "bf16" if self.role == "reference" else "fp32"))

    @property
    def _shards(self) -> int:
        return min(self.settings.count("shards", self.gpus) * self.settings.count("shards_times", 1), self.gpus)

    @property
    def _is_on_cpu(self) -> bool:
        """verl's switch for CPU offload works only under FSDP2."""
        return bool(self.settings.get("cpu_offload")) and self.settings.get("strategy") != "fsdp"

    @property
    def weights(self) -> Parts:
        base = HALF if self.lora and self.settings.get("frozen_base_is_half") else self._size
        stored = base * self.parameters + (self._size * self.trained if self.lora else 0)
        return Parts(weights=0 if self._is_on_cpu else stored / self._shards)

    @property
    def _optimizer(self) -> Parts:
        # The optimiser for bfloat16 keeps a third tensor, of its rounding errors.
        per_weight = 3 * HALF if self.settings.get("optimizer") == "adamw_bf16" else 2 * self._size
        return Parts(optimizer=0 if self._is_on_cpu else per_weight * self.trained / self._shards)

    @property
    def _idle_optimizer(self) -> Parts:
        return Parts() if self.settings.get("offload_optimizer") else self._optimizer

    @property
    def idle(self) -> Parts:
        return (Parts() if self.settings.get("offload_parameters") else self.weights) + self._idle_optimizer

    @property
    def loaded(self) -> Parts:
        return self.weights + self._idle_optimizer

    @property
    def _root(self) -> int:
        """The embeddings and the head, which stay gathered for a whole pass."""
        return self.parameters - self.shape.layer_parameters - self.shape.vision_parameters

    @property
    def _layer(self) -> float:
        """The parameters that a GPU gathers for one layer. With expert parallelism, it takes only its own experts."""
        others = self.shape.expert_parameters * (1 - 1 / self.settings.count("expert_parallel", 1))
        return self.per_layer - others / self.shape.layers

    def _gathered(self) -> Parts:
        """The root, the layer at work and the one that is being fetched. verl's FSDP1 always reshards its layers."""
        keeps_all = not self.settings.get("reshards", True) and self.settings.get("strategy") != "fsdp"
        return Parts(weights=HALF * (self._root + (self.shape.layers if keeps_all else 2) * self._layer))

    def logits(self, tokens: int, with_entropy: bool, with_gradient: bool) -> Parts:
        """The most copies of the logits, in bfloat16, that PyTorch holds at once."""
        if self.role == "critic":
            return Parts()
        if self.settings.get("fused_head"):
            return Parts(logits=4 * SINGLE * min(tokens, FUSED_TOKENS) * self.shape.vocabulary)
        if self.settings.get("divides_logits_in_place", True):
            # They are a view, and the backward pass of a change to a view makes three more tensors.
            size = tokens * HALF * (4 if with_gradient else 1)
        elif with_gradient and with_entropy:
            size = tokens * HALF * 3
        else:
            size = tokens * HALF * (1 if self.settings.get("divides_unless_one") == 1 else 2)
        # Compiled, the entropy is a reduction that stores nothing. Otherwise it works on copies in float32.
        if with_entropy and not self.settings.get("compiled_entropy", True):
            size = 7 * SINGLE * tokens if with_gradient else size + 2 * SINGLE * self.settings.entropy_tokens(tokens)
        return Parts(logits=size * self.shape.vocabulary)

    def forward(self, micro: MicroBatches, with_entropy: bool) -> Parts:
        tokens = micro.tokens
        inside = Parts(activations=tokens * inference_bytes(self.shape))
        at_head = Parts(activations=tokens * HALF * self.shape.hidden) + self.logits(tokens, with_entropy, False)
        return self.loaded + self._gathered() + largest(inside, at_head)

    def update(self, micro: MicroBatches, with_entropy: bool) -> Parts:
        shape, layer, tokens = self.shape, layer_bytes(self.shape), micro.tokens
        kept = tokens * (HALF * shape.hidden if self.settings.get("checkpointing") else layer)
        kept *= 2 if self.settings.get("activation_offload") else shape.layers
        # A unit's whole gradient exists in bfloat16, and again in float32 while it is reduced.
        whole = 0 if self.lora else HALF + SINGLE
        sharded = Parts(gradients=0 if self._is_on_cpu else self._size * self.trained / self._shards)
        # The first micro-batch makes the gradients while it frees its activations. A later one finds them there.
        earlier = sharded if micro.number > 1 else Parts()
        at_layer = Parts(activations=1.5 * tokens * layer, gradients=whole * self._layer)
        moments = (
            earlier + Parts(activations=kept) + self.logits(tokens, with_entropy, True),
            earlier + Parts(activations=kept) + at_layer,
            sharded + at_layer,
            sharded + Parts(gradients=whole * self._root),
        )
        return self.weights + self._optimizer + self._gathered() + largest(*moments)
