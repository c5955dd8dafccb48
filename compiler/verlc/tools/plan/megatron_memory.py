"""One model's memory on one GPU of one pipeline stage under Megatron-Core, with Transformer Engine's layers."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from verlc.assets.model_shape import Shape
from verlc.recipe.batches import MicroBatches
from verlc.tools.plan.layout import SettingGroup
from verlc.tools.plan.memory import FUSED_TOKENS, HALF, SINGLE, Parts, bytes_of, largest
from verlc.tools.plan.models import ModelSize

PARALLEL_SIZES = (
    *("tensor_parallel", "pipeline_parallel", "virtual_pipeline"),
    *("expert_parallel", "expert_tensor_parallel"),
)


class Parallelism(NamedTuple):
    """The models of a job share their process groups, so the actor's sizes hold for them all."""

    gpus: int
    tensor: int
    pipeline: int
    chunks: int
    """The virtual stages on each GPU."""
    expert: int
    expert_tensor: int

    @classmethod
    def of(cls, actor: SettingGroup, gpus: int) -> "Parallelism":
        tensor, pipeline, chunks, expert, _ = (actor.count(name, 1) for name in PARALLEL_SIZES)
        return cls(gpus, tensor, pipeline, chunks, expert, actor.count("expert_tensor_parallel", tensor))

    @property
    def stages(self) -> set[int]:
        """Those that can need the most. Between the two ends, an earlier stage holds more micro-batches."""
        return {0, min(1, self.pipeline - 1), self.pipeline - 1}

    def in_flight(self, stage: int, micro_batches: int) -> float:
        """The most micro-batches whose activations a stage holds, under the 1F1B schedule or its interleaved form."""
        later = self.pipeline - stage - 1
        if self.chunks == 1:
            return min(later + 1, micro_batches)
        return min((2 * later + (self.chunks - 1) * self.pipeline + 1) / self.chunks, micro_batches)


class _Share(NamedTuple):
    """Parameters on one GPU. The experts' are split, and replicated, over other groups than the rest."""

    dense: float
    expert: float


@dataclass(frozen=True)
class MegatronModel(ModelSize):
    settings: SettingGroup
    split: Parallelism
    stage: int

    @property
    def _is_last(self) -> bool:
        return self.stage == self.split.pipeline - 1

    @cached_property
    def layers(self) -> float:
        """The two ends may be given a number of their own, or count the embedding and the loss as one layer each."""
        settings, stages = self.settings, self.split.pipeline
        if stages == 1:
            return self.shape.layers
        given = {0: settings.count("first_stage_layers"), stages - 1: settings.count("last_stage_layers")}
        if any(given.values()):
            others = stages - sum(map(bool, given.values()))
            return given.get(self.stage) or max(0, self.shape.layers - sum(given.values())) / max(others, 1)
        extra = {0: bool(settings.get("embedding_is_a_layer")), stages - 1: bool(settings.get("loss_is_a_layer"))}
        return max(0, (self.shape.layers + sum(extra.values())) / stages - extra.get(self.stage, 0))

    def _in_layers(self, dense: float, expert: float) -> _Share:
        split, part = self.split, self.layers / self.shape.layers
        return _Share(part * dense / split.tensor, part * expert / (split.expert * split.expert_tensor))

    @cached_property
    def held(self) -> _Share:
        shape = self.shape
        dense, expert = self._in_layers(shape.layer_parameters - shape.expert_parameters, shape.expert_parameters)
        ends = shape.embedding + shape.vision_parameters if self.stage == 0 else 0
        # A tied head is a second copy if it is on another stage than the embedding.
        if self._is_last and self.role != "critic" and not (shape.tied and self.stage == 0):
            ends += shape.embedding
        return _Share(dense + ends / self.split.tensor, expert)

    @cached_property
    def _trained(self) -> _Share:
        if not self.lora:
            return self.held if self.trained else _Share(0, 0)
        in_experts = (each for each in self.adapted if each.is_expert)
        expert = self.lora.rank * sum((each.inputs + each.outputs) * each.copies for each in in_experts)
        return self._in_layers(self.trained - expert, expert)

    @property
    def _weights(self) -> Parts:
        return Parts(weights=HALF * (sum(self.held) + (sum(self._trained) if self.lora else 0)))

    @property
    def _gradients(self) -> Parts:
        """Their buffer is whole on every replica, and stays until the weights are offloaded."""
        is_half = self.settings.get("single_gradients") is False
        return Parts(gradients=(HALF if is_half else self._state_bytes("gradient_dtype")) * sum(self._trained))

    def _state_bytes(self, name: str) -> int:
        return bytes_of(self.settings.get(name, "fp32")) if self.settings.get("precision_aware") else SINGLE

    @property
    def _optimizer(self) -> Parts:
        """A master copy of the weights, and Adam's two moments."""
        split, settings, (dense, expert) = self.split, self.settings, self._trained
        if settings.get("distributed_optimizer", True):
            # Context parallelism replicates the weights, so its GPUs share the states too.
            per_stage = split.gpus / split.pipeline
            dense /= max(1, per_stage / split.tensor)
            expert /= max(1, per_stage / (split.expert * split.expert_tensor))
        size = SINGLE + self._state_bytes("first_moment_dtype") + self._state_bytes("second_moment_dtype")
        if settings.get("cpu_optimizer"):
            share = settings.get("cpu_optimizer_share")
            on_cpu = min(max(share, 0), 1) if isinstance(share, int | float) else 0
            return Parts(optimizer=3 * SINGLE * (1 - on_cpu) * (dense + expert))
        # The precision-aware optimiser stores only the 16 bits that the bfloat16 weight lacks.
        return Parts(optimizer=(size - HALF * bool(settings.get("precision_aware"))) * (dense + expert))

    @property
    def idle(self) -> Parts:
        optimizer = Parts() if self.settings.get("offload_optimizer") else self._optimizer
        return optimizer if self.settings.get("offload_parameters") else optimizer + self._weights + self._gradients

    @property
    def loaded(self) -> Parts:
        return self.idle + self._weights if self.settings.get("offload_parameters") else self.idle

    def _recomputation(self, name: str) -> Any:
        """The oldest release also has keys for it that act only with its switch for checkpointing."""
        return self.settings.get(name) or (self.settings.get("checkpointing") and self.settings.get(f"switched_{name}"))

    @property
    def _between_layers(self) -> float:
        """The bytes of a token's hidden state. Sequence parallelism splits it over the tensor-parallel GPUs."""
        return HALF * self.shape.hidden / (self.split.tensor if self.settings.get("splits_hidden", True) else 1)

    def _layer_bytes(self, recomputed: Any = ()) -> float:
        """What a layer keeps of one token for its backward pass, without the modules that it recomputes."""
        shape, split = self.shape, self.split
        queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
        attention = HALF * (2 + shape.normed_queries) * (queries + keys)
        # Each of the two norms keeps its input and its output.
        norms = self._between_layers * (2 if "layernorm" in recomputed else 4)
        return norms + (attention + HALF * _feed_forward(shape, split, recomputed)) / split.tensor

    def _activations(self) -> tuple[float, float]:
        """For one token: the bytes that the stage keeps, and those that it needs besides in the backward pass."""
        whole, granularity = self._layer_bytes(), self._recomputation("recompute")
        if granularity != "full":
            modules = self.settings.get("recompute_modules") if granularity == "selective" else None
            kept = self._layer_bytes(modules if isinstance(modules, list) else ())
            return self.layers * kept, 1.5 * whole - kept
        given = self._recomputation("recompute_layers")
        in_chunk = self.layers / self.split.chunks
        count = min(given if type(given) is int and given > 0 else 1, in_chunk) or 1
        if self._recomputation("recompute_method") == "block":
            return self.split.chunks * (count * self._between_layers + (in_chunk - count) * whole), 1.5 * whole
        return self.split.chunks * math.ceil(in_chunk / count) * self._between_layers, (count + 0.5) * whole

    def _logits(self, tokens: int, with_entropy: bool, with_gradient: bool) -> Parts:
        """Megatron hands them over in float32, split by vocabulary, and its cross-entropy works in place."""
        if self.role == "critic" or not self._is_last:
            return Parts()
        if self.settings.get("fused_head"):
            size = 4 * SINGLE * min(tokens, FUSED_TOKENS)
        elif with_entropy:
            softmax = tokens if with_gradient else self.settings.entropy_tokens(tokens)
            size = SINGLE * (tokens * (1 + bool(self.settings.get("copies_logits"))) + softmax)
        else:
            size = tokens * (SINGLE + (SINGLE if with_gradient else HALF))
        return Parts(logits=size * self.shape.vocabulary / self.split.tensor)

    def forward(self, micro: MicroBatches, with_entropy: bool) -> Parts:
        inside = Parts(activations=micro.tokens * self._layer_bytes())
        return self.loaded + largest(inside, self._logits(micro.tokens, with_entropy, False))

    def update(self, micro: MicroBatches, with_entropy: bool) -> Parts:
        kept, working = (micro.tokens * size for size in self._activations())
        held = Parts(activations=kept * self.split.in_flight(self.stage, micro.number))
        moment = largest(Parts(activations=working), self._logits(micro.tokens, with_entropy, True))
        return self._weights + self._gradients + self._optimizer + held + moment


def _feed_forward(shape: Shape, split: Parallelism, recomputed: Any) -> float:
    """The numbers that it keeps of one token. The fused activation keeps only its input, and routing is even."""
    copies = 3 if shape.gated else 2
    dense = 0 if "mlp" in recomputed else shape.dense_width * (1 - shape.sparse_layers / shape.layers)
    if "moe" in recomputed:
        return copies * dense
    shared = shape.shared_width * shape.sparse_layers / shape.layers
    # The GPUs that split an expert each get all its tokens.
    routed = (copies - ("moe_act" in recomputed)) * shape.expert_width + (split.expert_tensor + 1) * shape.hidden
    return copies * (dense + shared) + shape.routes * routed
