"""The tensors that one model holds in verlc's own runtime. tests/runtime/sizing/test_measured.py keeps this in step."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from verlc.assets.model_shape import Shape
from verlc.recipe.model import Lora, Recipe
from verlc.tools.plan.memory import HALF, SINGLE, Parts, feed_forward_numbers, inference_bytes, largest

LOGITS_AT_ONCE, FUSED_LOGITS_AT_ONCE = 2**24, 2**29
NARROWEST_BLOCK = 64
BUCKET_ELEMENTS = 2**27


@dataclass(frozen=True)
class OwnModel:
    """Weights work in the precision of the arithmetic, and trained ones are kept in float32 too."""

    role: str
    shape: Shape
    lora: Lora | None
    recipe: Recipe

    @cached_property
    def size(self) -> int:
        """Of a number in the arithmetic. `auto` is taken for a GPU unless the device is the CPU."""
        placement = self.recipe.placement
        is_single = placement.precision == "float32" or (placement.precision, placement.device) == ("auto", "cpu")
        return SINGLE if is_single else HALF

    @property
    def _is_sharded(self) -> bool:
        return self.recipe.placement.backend == "fsdp"

    @property
    def _stays_whole(self) -> bool:
        placement = self.recipe.placement
        return placement.reshard is False and placement.workers > 1

    @property
    def _has_kernels(self) -> bool:
        return self.recipe.placement.gpu_kernels and self.recipe.placement.device != "cpu"

    @cached_property
    def _parameters(self) -> int:
        return self.shape.parameters(with_head=self.role != "critic")

    @cached_property
    def _trained(self) -> int:
        if self.role == "reference":
            return 0
        return self.shape.adapter_parameters(self.lora, fused_experts=True) if self.lora else self._parameters

    @property
    def _frozen(self) -> int:
        return self._parameters if self.lora or self.role == "reference" else 0

    @property
    def _layer(self) -> float:
        return self.shape.layer_parameters / self.shape.layers

    @property
    def _root(self) -> int:
        return self._parameters - self.shape.layer_parameters

    @property
    def _share(self) -> float:
        """Of the float32 weights, their gradients and the optimiser, what one device holds."""
        placement = self.recipe.placement
        return 0 if placement.offload else 1 / (placement.shard_size or placement.workers)

    @property
    def _whole(self) -> Parts:
        return Parts(weights=self.size * (self._frozen + self._trained))

    @property
    def idle(self) -> Parts:
        masters = SINGLE * self._trained * self._share
        if self._is_sharded:
            return Parts(weights=masters + self.size * self._frozen * self._share, optimizer=2 * masters)
        return self._whole + Parts(weights=masters * (self.size != SINGLE), optimizer=2 * masters)

    @property
    def gradients(self) -> Parts:
        return Parts(gradients=SINGLE * self._trained * (self._share + self._stays_whole))

    @property
    def beside_vllm(self) -> Parts:
        if not self.recipe.placement.vllm.offload_learner:
            return self.idle
        return Parts(weights=self.idle.weights if self._is_sharded else self.size * self._trained)

    @property
    def bucket(self) -> Parts:
        """Workers gather it, and copy it into one buffer. In one process vLLM reads the weights where they are."""
        elements = self._trained if self.lora else max(BUCKET_ELEMENTS, self.shape.embedding, self._layer)
        copies = 2 * self._is_sharded + bool(self.shape.experts)
        return Parts(weights=copies * self.size * min(elements, self._trained))

    @property
    def _gathered(self) -> Parts:
        """Under FSDP: the embeddings and the head, the layer at work, and the one that is being fetched."""
        if self._stays_whole:
            return self._whole
        return Parts(weights=self._is_sharded * self.size * (self._root + 2 * self._layer))

    @property
    def _arriving(self) -> Parts:
        """FSDP gathers into one buffer, and copies the weights out of it."""
        return Parts(weights=(self._is_sharded and not self._stays_whole) * self.size * self._root)

    @cached_property
    def _merged(self) -> float:
        """PEFT adapts a layer's experts by making a second set of their weights."""
        experts = (linear for linear in self.shape.adapted(self.lora) if linear.is_expert) if self.lora else ()
        return self.size * sum(linear.parameters for linear in experts) / self.shape.layers

    def _logits(self, tokens: int, copies: int) -> Parts:
        """The fused head works in place, and the plain one makes so many float32 copies."""
        logits = tokens * self.shape.vocabulary * (self.role != "critic")
        if self._has_kernels:
            return Parts(logits=self.size * min(FUSED_LOGITS_AT_ONCE, logits))
        return Parts(logits=(copies * SINGLE + self.size) * min(LOGITS_AT_ONCE, logits))

    def forward(self, tokens: int) -> Parts:
        shape = self.shape
        each = inference_bytes(shape, self.size) + self.size * shape.hidden
        inside = Parts(weights=2 * self._merged, activations=tokens * each)
        at_head = Parts(activations=tokens * self.size * shape.hidden) + self._logits(tokens, 2)
        return self._gathered + largest(inside, at_head, self._arriving)

    def cache(self, rows: int) -> Parts:
        length = self.recipe.data.max_prompt_tokens + self.recipe.sampling.max_response_tokens
        return Parts(kv_cache=self.size * self.shape.cache_per_token() * rows * length)

    @property
    def keeps_cache(self) -> bool:
        """CUDA graphs hold its addresses."""
        return self._has_kernels and not self._is_sharded and self.recipe.placement.engine != "vllm"

    def decoding(self, rows: int, sequences: int) -> Parts:
        """The embedded engine's, beyond a cache that is kept. It reads prompts in micro-batches."""
        recipe, shape, prompt = self.recipe, self.shape, self.recipe.data.max_prompt_tokens
        prompts = -(-sequences // recipe.sampling.samples_per_prompt) * prompt
        reading = min(-(-rows // recipe.sampling.samples_per_prompt) * prompt, max(recipe.placement.tokens, prompt))
        cache = self.cache(rows * (not self.keeps_cache))
        working = Parts(kv_cache=reading * self.size * shape.cache_per_token()) + largest(
            # The first prompts are read before the cache exists.
            Parts(activations=reading * inference_bytes(shape, self.size)) + (cache if prompts > reading else Parts()),
            Parts(logits=4 * SINGLE * rows * shape.vocabulary) + cache,
        )
        return working + (self._whole if self._is_sharded else Parts())

    def _attention_numbers(self) -> float:
        """For each token. A response, or in plain attention a block of them, has a copy of its prompt's keys."""
        recipe, shape = self.recipe, self.shape
        queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
        prompt, response = recipe.data.max_prompt_tokens, max(1, recipe.sampling.max_response_tokens - 1)
        ways = recipe.placement.sequence_parallel or 1
        responses = max(
            1, min(recipe.sampling.samples_per_prompt, (ways * recipe.placement.tokens - prompt) // response)
        )
        width = prompt + responses * response
        if self._has_kernels and self.size == HALF:
            return 2 * queries + 2 * keys * (1 + responses * prompt / width)
        blocks = -(-responses // max(1, max(NARROWEST_BLOCK, prompt // 2) // response))
        seen = (blocks * prompt + responses * response) / width
        # A response that is longer than its prompt takes the prompt's queries along, too.
        repeated = seen + blocks * prompt / width if response >= prompt else 0
        return queries * (2 + repeated) + 2 * keys * (1 + seen)

    def _layer_bytes(self) -> float:
        """What a layer keeps of one token for the backward pass."""
        shape, size = self.shape, self.size
        normed = 2 * shape.hidden + shape.normed_queries * (shape.heads + shape.kv_heads) * shape.head_size
        # A plain norm keeps its input in float32, and a trained one also the normalised value.
        norms = normed * (size if self._has_kernels else SINGLE + (0 if self.lora else size))
        # A trained matrix keeps its input, which some share.
        trained = shape.adapted(self.lora) if self.lora else shape.linears
        readers = {_input_of(linear.name): linear for linear in trained if not linear.is_expert}
        if self._has_kernels:
            readers.pop("self_attn.o_proj", None)
        inputs = sum(linear.inputs * linear.copies for linear in readers.values()) / shape.layers
        # A compiled layer computes the activation function again.
        inner = (2 if self._has_kernels else 3) if shape.gated else 1
        sides = 1 + any(linear.is_expert for linear in trained)
        experts = shape.routes * ((inner + sides - 1) * shape.expert_width + sides * shape.hidden)
        return norms + size * (inputs + self._attention_numbers() + inner * shape.common_width + experts)

    def update(self, tokens: int, micro_batches: int) -> Parts:
        shape, size, layer = self.shape, self.size, self._layer_bytes()
        recomputes = bool(self.recipe.placement.gradient_checkpointing)
        kept = (size * shape.hidden if recomputes else layer) * shape.layers + 3 * SINGLE * shape.hidden
        graph = Parts(weights=(not recomputes) * self._merged * shape.layers, activations=tokens * kept)
        in_layer = Parts(
            weights=2 * self._merged,
            gradients=(not self.lora) * (size + SINGLE * self._is_sharded) * self._layer,
            activations=tokens * (recomputes * layer + size * feed_forward_numbers(shape) / 2),
        )
        head = 0 if self.lora or self.role == "critic" else size * shape.embedding
        earlier = self.gradients if micro_batches > 1 else Parts()
        # The head's gradient waits for that of the embeddings if they are tied, or are reduced together.
        waiting = Parts(gradients=head * (shape.tied or self._is_sharded))
        # FSDP copies a unit's gradient to float32 to reduce it.
        last = (size + SINGLE) * self._root if self._is_sharded else size * shape.embedding * (1 + 2 * shape.tied)
        return self._gathered + largest(
            earlier + self._arriving,
            earlier + graph + self._logits(tokens, 2) + Parts(gradients=2 * head),
            earlier + graph + waiting + in_layer,
            self.gradients + waiting + in_layer,
            self.gradients + Parts(gradients=0 if self.lora else last),
        )


def _input_of(name: str) -> str:
    """All the matrices of a block but its last read the block's own input."""
    return name if name.endswith(("o_proj", "down_proj")) else name.rpartition(".")[0]
