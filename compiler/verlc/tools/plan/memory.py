"""One GPU's memory in each phase of a step, and the parts that upstream and our runtime have alike."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from verlc.assets.model_shape import Shape
from verlc.tools.plan.gpus import Gpu

HALF, SINGLE = 2, 4
"""The bytes of a number in bfloat16 and in float32."""
USUAL_SHARE = 0.5
"""vLLM's share of a GPU, where none is given or chosen."""
FUSED_TOKENS = 512
"""How many tokens' logits upstream's fused head holds at once."""


@dataclass(frozen=True)
class Parts:
    """In bytes, at one moment."""

    weights: float = 0
    gradients: float = 0
    optimizer: float = 0
    activations: float = 0
    logits: float = 0
    kv_cache: float = 0

    def __add__(self, other: Parts) -> Parts:
        return Parts(**{name: size + vars(other)[name] for name, size in vars(self).items()})

    @property
    def total(self) -> int:
        return sum(self.rounded.values())

    @property
    def rounded(self) -> dict[str, int]:
        return {name: round(size) for name, size in vars(self).items()}


def largest(*moments: Parts) -> Parts:
    return max(moments, key=lambda parts: parts.total)


@dataclass(frozen=True)
class Memory:
    phases: dict[str, Parts]
    shortfall: int = 0
    """The bytes that the engine's share of the GPU lacks, if it cannot hold one sequence of full length."""
    notes: list[str] = field(default_factory=list)

    @property
    def peak(self) -> int:
        return max(parts.total for parts in self.phases.values())

    def excess(self, gpu: Gpu) -> int:
        """The bytes by which the phases overrun the GPU, added up. With 0 the job fits."""
        return self.shortfall + sum(max(0, parts.total - gpu.usable) for parts in self.phases.values())


def bytes_of(dtype: object) -> int:
    return HALF if str(dtype) in ("bf16", "bfloat16", "fp16", "float16", "16") else SINGLE


def layer_bytes(shape: Shape) -> float:
    """What a layer in bfloat16 keeps of one token for its backward pass, on average over the layers."""
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    # A norm keeps its input in float32, the normalised value and its output.
    norms = 2 * (SINGLE + 2 * HALF) * shape.hidden + shape.normed_queries * (SINGLE + HALF) * (queries + keys)
    return norms + 2 * HALF * (queries + keys) + HALF * feed_forward_numbers(shape)


def feed_forward_numbers(shape: Shape) -> float:
    """How many numbers the feed-forward block keeps of one token, on average over the layers."""
    copies = 4 if shape.gated else 2
    return copies * shape.common_width + shape.routes * (copies * shape.expert_width + 2 * shape.hidden)


def inference_bytes(shape: Shape, size: int = HALF) -> float:
    """The most that one token takes in a pass without gradients, in which no layer outlives the next."""
    return size * (0.75 * feed_forward_numbers(shape) + 5 * shape.hidden)


class VllmMemory(NamedTuple):
    tensor_parallel: int
    share: float
    sequences: int
    """How many one replica decodes at once."""
    batched_tokens: int
    length: int
    context: int
    """The tokens that its cache must hold, or it does not start."""
    expert_parallel: int = 1
    weight_bytes: int = HALF

    def weights(self, shape: Shape) -> Parts:
        experts = shape.expert_parameters / max(self.tensor_parallel, self.expert_parallel)
        others = (shape.parameters() - shape.expert_parameters) / self.tensor_parallel
        return Parts(weights=self.weight_bytes * (experts + others))

    def working(self, shape: Shape) -> Parts:
        return Parts(
            activations=self.batched_tokens * inference_bytes(shape) / self.tensor_parallel,
            logits=3 * SINGLE * self.sequences * shape.vocabulary,
        )

    def awake(self, shape: Shape, gpu: Gpu | None) -> tuple[Parts, int]:
        """The engine's memory and shortfall. The cache fills its share, or holds one sequence if no GPU is named."""
        fixed = self.weights(shape) + self.working(shape)
        least = self.context * HALF * shape.cache_per_token(self.tensor_parallel)
        room = least if gpu is None else self.share * gpu.bytes - fixed.total
        return fixed + Parts(kv_cache=max(room, least)), max(0, round(least - room))

    def note(self, shape: Shape, gpu: Gpu | None) -> str:
        parts, shortfall = self.awake(shape, gpu)
        if gpu is None:
            return f"the KV cache shown is the least that vLLM starts with; it grows to fill {self.share:g} of the GPU"
        if shortfall:
            return f"vLLM's {self.share:g} of the GPU cannot hold its weights and one sequence of {self.context} tokens"
        held = int(parts.kv_cache // (self.length * HALF * shape.cache_per_token(self.tensor_parallel)))
        return f"each vLLM replica's cache holds {held} sequences of {self.length} tokens"
