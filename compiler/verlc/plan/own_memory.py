"""The tensors that verlc's own runtime holds. tests/planning/test_measured.py keeps this in step with it."""

from __future__ import annotations

from dataclasses import dataclass

from verlc.plan.gpus import GIB, Gpu
from verlc.plan.memory import HALF, SINGLE, Memory, Parts, Shapes, Vllm, feed_forward_numbers, inference_bytes, largest
from verlc.plan.shape import Shape
from verlc.plan.step import packed
from verlc.plan.subject import Subject
from verlc.plan.upstream_memory import PHASES, passes_of
from verlc.recipe.model import Lora, Recipe

LOGITS_AT_ONCE = 2**24
NARROWEST_BLOCK = 64
HEAD_TOKENS = 4096
BUCKET_BYTES = 2**29


@dataclass(frozen=True)
class _Model:
    """Weights are in the precision of the arithmetic, and trained ones are in float32 too."""

    role: str
    shape: Shape
    lora: Lora | None
    recipe: Recipe

    @property
    def size(self) -> int:
        """Of a number in the arithmetic. `auto` is taken for a GPU unless the device is the CPU."""
        placement = self.recipe.placement
        is_single = placement.precision == "float32" or (placement.precision, placement.device) == ("auto", "cpu")
        return SINGLE if is_single else HALF

    @property
    def _is_sharded(self) -> bool:
        return self.recipe.placement.backend == "fsdp"

    @property
    def _has_kernels(self) -> bool:
        return self.recipe.placement.gpu_kernels and self.recipe.placement.device != "cpu"

    @property
    def _stays_whole(self) -> bool:
        return self._is_sharded and self.recipe.placement.reshard is False

    @property
    def _parameters(self) -> int:
        return self.shape.parameters(with_head=self.role != "critic")

    @property
    def _head(self) -> int:
        return 0 if self.role == "critic" else self.shape.embedding

    @property
    def _trained(self) -> int:
        if self.role == "reference":
            return 0
        return self.shape.adapter_parameters(self.lora, fused_experts=True) if self.lora else self._parameters

    @property
    def _share(self) -> float:
        """Of the weights, gradients and optimiser, what one device holds."""
        placement = self.recipe.placement
        return 0 if placement.offload else 1 / (placement.shard_size or placement.workers)

    @property
    def _frozen(self) -> int:
        return self._parameters if self.lora or self.role == "reference" else 0

    @property
    def idle(self) -> Parts:
        masters, moments = SINGLE * self._trained * self._share, 2 * SINGLE * self._trained * self._share
        if self._is_sharded:
            return Parts(weights=masters + self.size * self._frozen * self._share, optimizer=moments)
        has_masters = self.size != SINGLE
        return Parts(weights=self.size * (self._frozen + self._trained) + has_masters * masters, optimizer=moments)

    @property
    def beside_vllm(self) -> Parts:
        if not self.recipe.placement.vllm.offload_learner:
            return self.idle
        return Parts(weights=self.idle.weights if self._is_sharded else self.size * self._trained)

    @property
    def gradients(self) -> Parts:
        return Parts(gradients=SINGLE * self._trained * (self._share + self._stays_whole))

    @property
    def _layer(self) -> float:
        return self.shape.layer_parameters / self.shape.layers

    @property
    def _root(self) -> int:
        return self._parameters - self.shape.layer_parameters

    @property
    def _gathered(self) -> Parts:
        """Under FSDP: the embeddings and the head, the layer at work, and the one that is being fetched."""
        return Parts(weights=self._is_sharded * self.size * (self._root + 2 * self._layer))

    @property
    def _arriving(self) -> Parts:
        """FSDP gathers into one buffer, and copies the weights out of it."""
        return Parts(weights=self._is_sharded * self.size * self._root)

    @property
    def _merged(self) -> float:
        """PEFT adapts a layer's experts by making a second set of their weights."""
        experts = (linear for linear in self.shape.adapted(self.lora) if linear.is_expert) if self.lora else ()
        return self.size * sum(linear.parameters for linear in experts) / self.shape.layers

    def _logits(self, tokens: int, copies: int) -> Parts:
        if self._has_kernels:
            return Parts(logits=self.size * min(HEAD_TOKENS, tokens) * self.shape.vocabulary * bool(self._head))
        return Parts(logits=copies * SINGLE * min(LOGITS_AT_ONCE, tokens * self.shape.vocabulary) * bool(self._head))

    def forward(self, tokens: int) -> Parts:
        shape = self.shape
        each = inference_bytes(shape, self.size) + self.size * shape.hidden
        inside = Parts(weights=2 * self._merged, activations=tokens * each)
        at_head = Parts(activations=tokens * self.size * shape.hidden) + self._logits(tokens, 2)
        return self._gathered + largest(inside, at_head, self._arriving)

    def sampling(self, rows: int, length: int, refills: bool) -> Parts:
        """The embedded engine decodes with the whole model, and reads prompts as a micro-batch."""
        recipe, token = self.recipe, self.size * self.shape.cache_per_token()
        prompts = -(-rows // recipe.sampling.samples_per_prompt) * recipe.data.max_prompt_tokens
        reading = min(prompts, max(recipe.placement.tokens, recipe.data.max_prompt_tokens))
        cache = token * rows * length
        working = largest(
            # The first prompts are read before the cache exists.
            Parts(
                activations=reading * inference_bytes(self.shape, self.size), kv_cache=token * prompts + refills * cache
            ),
            Parts(logits=4 * SINGLE * rows * self.shape.vocabulary, kv_cache=token * prompts + cache),
        )
        whole = Parts(weights=self._is_sharded * self.size * (self._parameters + (self._trained if self.lora else 0)))
        return whole + working

    def _attention_numbers(self) -> float:
        """For each token. Every block of responses has its own copy of its prompt's keys and values."""
        recipe, shape = self.recipe, self.shape
        queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
        prompt, response = recipe.data.max_prompt_tokens, max(1, recipe.sampling.max_response_tokens - 1)
        room = (recipe.placement.tokens - prompt) // response
        responses = max(1, min(recipe.sampling.samples_per_prompt, room))
        if self._has_kernels:
            return 2 * queries + 2 * keys * (1 + responses * prompt / (prompt + responses * response))
        blocks = -(-responses // max(1, max(NARROWEST_BLOCK, prompt // 2) // response))
        width = prompt + responses * response
        seen = (blocks * prompt + responses * response) / width
        # A response that is longer than its prompt takes the prompt's queries along, too.
        repeated = seen + blocks * prompt / width if response >= prompt else 0
        return queries * (2 + repeated) + 2 * keys * (1 + seen)

    def _layer_bytes(self) -> float:
        """What a layer keeps of one token for the backward pass."""
        shape, size = self.shape, self.size
        queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
        # A norm keeps its input in float32, and a trained one also the normalised value.
        norms = 2 * shape.hidden * (SINGLE + (0 if self.lora else self.size))
        norms += shape.normed_queries * (queries + keys) * (SINGLE + (0 if self.lora else size))
        if self._has_kernels:
            norms = size * (2 * shape.hidden + shape.normed_queries * (queries + keys))
        # A trained matrix keeps its input, which some share.
        trained = shape.adapted(self.lora) if self.lora else shape.linears
        readers = {_input_of(linear.name): linear for linear in trained if not linear.is_expert}.values()
        inputs = sum(linear.inputs * linear.copies for linear in readers) / shape.layers
        inner = 3 if shape.gated else 1
        # Autocast leaves the experts' kernel alone. An expert keeps its inputs too only if it is trained.
        sides = 1 + any(linear.is_expert for linear in trained)
        experts = self.size * shape.routes * ((inner + sides - 1) * shape.expert_width + sides * shape.hidden)
        return norms + size * (inputs + self._attention_numbers() + inner * shape.common_width) + experts

    def update(self, tokens: int, micro_batches: int) -> Parts:
        shape, layer = self.shape, self._layer_bytes()
        recomputes = bool(self.recipe.placement.gradient_checkpointing)
        kept = self.size * shape.hidden if recomputes else layer
        forward = Parts(activations=tokens * (kept * shape.layers + 3 * SINGLE * shape.hidden))
        in_layer = tokens * (recomputes * layer + self.size * feed_forward_numbers(shape) / 2)
        # Rounded weights are part of the graph, unless the layers are computed again.
        graph = forward + (Parts() if recomputes else Parts(weights=self._merged * shape.layers))
        head, logits = 0 if self.lora else self._head, self._logits(tokens, 5 if self.recipe.loss.entropy_coef else 3)
        gradients = self.gradients
        earlier = gradients if micro_batches > 1 else Parts()
        # The gradient of a tied head waits for that of the embeddings.
        waiting = self.size * head * shape.tied
        one_layer = 0 if self.lora else (SINGLE + HALF) * self._layer
        if self._is_sharded:
            # A unit's whole gradient is copied to float32 to be reduced.
            last = (self.size + SINGLE) * self._root
        else:
            last = SINGLE * shape.embedding * (micro_batches > 1) + waiting
        whole = Parts(weights=self.size * (self._frozen + self._trained))
        return (whole if self._stays_whole else self._gathered) + largest(
            earlier + self._arriving,
            earlier + forward + logits,
            earlier + graph + logits + Parts(gradients=(self.size + self.size) * head),
            earlier + graph + Parts(2 * self._merged, waiting + one_layer * recomputes, activations=in_layer),
            gradients + Parts(gradients=0 if self.lora else last),
        )


def _input_of(name: str) -> str:
    """All the matrices of a block but its last read the block's own input."""
    return name if name.endswith(("o_proj", "down_proj")) else name.rpartition(".")[0]


class Learner:
    """One worker's models."""

    def __init__(self, subject: Subject, shapes: Shapes) -> None:
        recipe, self._subject, self._roles = subject.recipe, subject, passes_of(subject)
        loras = {"actor": recipe.model.lora, "critic": recipe.active_critic.lora if recipe.active_critic else None}
        self._models = {
            role: _Model(role, shapes[role == "critic"], loras.get(role), recipe) for role in self._roles.values()
        }
        self._idle = sum((model.idle for model in self._models.values()), Parts())
        self.state = self._idle + largest(*(model.gradients for model in self._models.values()))
        """Weights, gradients and the optimiser."""
        self.beside_vllm = sum((model.beside_vllm for model in self._models.values()), Parts())
        self.syncing = self.beside_vllm + Parts(weights=BUCKET_BYTES)

    def sampling(self) -> Parts:
        """With the embedded engine."""
        placement = self._subject.recipe.placement
        sequences = -(-self._subject.sequences_in("step") // placement.workers)
        rows = min(placement.rows, sequences)
        return self._idle + self._models["actor"].sampling(rows, self._subject.length, sequences > rows)

    def passes(self) -> dict[str, Parts]:
        phases = {}
        for name, role in self._roles.items():
            pieces, model = packed(self._subject, self._subject.sequences_in(name)), self._models[role]
            if name in ("actor", "critic"):
                phases[PHASES[name]] = self._idle + model.update(pieces.micro_tokens, pieces.micro_batches)
            else:
                phases[PHASES[name]] = self._idle + model.forward(pieces.micro_tokens)
        return phases


def replica_sequences(subject: Subject) -> int:
    """Those of a step that fall to one vLLM replica."""
    placement = subject.recipe.placement
    replicas = placement.vllm.own_replicas or placement.workers // placement.vllm.tensor_parallel
    return -(-subject.sequences_in("step") // replicas)


def vllm_of(subject: Subject, gpu: Gpu | None) -> Vllm:
    """vLLM sets memory aside for its largest batch, which it chooses by the size of the card."""
    settings, length = subject.recipe.placement.vllm, subject.length
    sequences, tokens = (1024, 16384) if gpu and gpu.bytes >= 70 * GIB else (256, 8192)
    return Vllm(settings.tensor_parallel, settings.memory_share or 0.5, sequences, tokens, length, length)


def estimate(subject: Subject, shapes: Shapes, gpu: Gpu | None) -> Memory:
    learner, placement = Learner(subject, shapes), subject.recipe.placement
    if placement.engine != "vllm":
        return Memory({"sampling": learner.sampling(), **learner.passes()})
    engine = vllm_of(subject, gpu)
    awake, shortfall = engine.awake(shapes.actor, gpu)
    phases = {"vLLM's own GPU": awake} if placement.vllm.own_replicas else {"sampling": learner.beside_vllm + awake}
    return Memory(phases | learner.passes(), shortfall, [engine.note(shapes.actor, gpu)])
