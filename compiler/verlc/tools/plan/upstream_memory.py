"""An estimate for verl and EasyR1 under FSDP with a colocated engine, from a reading of their workers."""

from __future__ import annotations

from dataclasses import dataclass

from verlc.assets.model_shape import Shape
from verlc.recipe.model import Lora
from verlc.tools.plan.gpus import Gpu
from verlc.tools.plan.layout import Layout, Table
from verlc.tools.plan.memory import HALF, SINGLE, Memory, Parts, Shapes, Vllm, inference_bytes, largest, layer_bytes
from verlc.tools.plan.subject import Subject

PHASES = {
    "old": "old log-probs",
    "reference": "reference",
    "values": "values",
    "critic": "critic update",
    "actor": "actor update",
}
_HALF_NAMES = ("bf16", "bfloat16", "fp16", "float16", "16")
_FUSED_TOKENS, _ENTROPY_TOKENS = 512, 2048
_DEFAULT_SEQUENCES, _DEFAULT_BATCHED_TOKENS = 1024, 8192


@dataclass(frozen=True)
class _Worker:
    """One model under FSDP, which computes in bfloat16 whatever it stores."""

    role: str
    table: Table
    shape: Shape
    lora: Lora | None
    gpus: int

    @property
    def _size(self) -> int:
        dtype = self.table.get("dtype", "bf16" if self.role == "reference" else "fp32")
        return HALF if str(dtype) in _HALF_NAMES else SINGLE

    @property
    def _shards(self) -> int:
        return min(self.table.count("shards", self.gpus), self.gpus)

    @property
    def _on_host(self) -> bool:
        """verl's switch for this acts only under FSDP2."""
        return bool(self.table.get("on_host")) and self.table.get("strategy") != "fsdp"

    @property
    def _parameters(self) -> int:
        return self.shape.parameters(with_head=self.role != "critic")

    @property
    def _trained(self) -> int:
        if self.role == "reference":
            return 0
        return self.shape.adapter_parameters(self.lora, fused_experts=False) if self.lora else self._parameters

    @property
    def weights(self) -> Parts:
        base = HALF if self.lora and self.table.get("frozen_base_is_half") else self._size
        stored = base * self._parameters + (self._size * self._trained if self.lora else 0)
        return Parts(weights=0 if self._on_host else stored / self._shards)

    @property
    def _optimizer(self) -> Parts:
        # The optimiser for bfloat16 keeps a third tensor, of its rounding errors.
        each = 3 * HALF if self.table.get("optimizer") == "adamw_bf16" else 2 * self._size
        return Parts(optimizer=0 if self._on_host else each * self._trained / self._shards)

    @property
    def _idle_optimizer(self) -> Parts:
        return Parts() if self.table.get("offload_optimizer") else self._optimizer

    @property
    def idle(self) -> Parts:
        return (Parts() if self.table.get("offload_weights") else self.weights) + self._idle_optimizer

    @property
    def loaded(self) -> Parts:
        return self.weights + self._idle_optimizer

    @property
    def _layer(self) -> float:
        return self.shape.layer_parameters / self.shape.layers

    @property
    def _root(self) -> int:
        """The embeddings and the head, which stay gathered for a whole pass."""
        return self._parameters - self.shape.layer_parameters - self.shape.vision_parameters

    def _gathered(self) -> Parts:
        """The root, the layer at work and the one that is being fetched. FSDP1 in verl always gives layers back."""
        keeps_all = not self.table.get("reshards", True) and self.table.get("strategy") != "fsdp"
        return Parts(weights=HALF * (self._parameters if keeps_all else self._root + 2 * self._layer))

    def _logits(self, tokens: int, copies: int, entropy_copies: int) -> Parts:
        """The logits come in bfloat16, and the entropy works on them in float32."""
        if self.role == "critic":
            return Parts()
        if self.table.get("fused_head"):
            return Parts(logits=4 * SINGLE * min(tokens, _FUSED_TOKENS) * self.shape.vocabulary)
        in_pieces = self.table.get("chunked_entropy") and copies == 1
        entropy = entropy_copies * SINGLE * (min(tokens, _ENTROPY_TOKENS) if in_pieces else tokens)
        return Parts(logits=(copies * HALF * tokens + entropy) * self.shape.vocabulary)

    def forward(self, tokens: int, with_entropy: bool) -> Parts:
        inside = Parts(activations=tokens * inference_bytes(self.shape))
        at_head = Parts(activations=tokens * HALF * self.shape.hidden) + self._logits(tokens, 1, int(with_entropy))
        return self.loaded + self._gathered() + largest(inside, at_head)

    def update(self, tokens: int, with_entropy: bool) -> Parts:
        shape, layer = self.shape, layer_bytes(self.shape)
        kept = HALF * shape.hidden if self.table.get("checkpointing") else layer
        layers = 2 if self.table.get("activation_offload") else shape.layers
        # A unit's whole gradient exists in bfloat16, and again in float32 while it is reduced.
        whole = 0 if self.lora else HALF + SINGLE
        moments = (
            Parts(activations=tokens * kept * layers) + self._logits(tokens, 2, 2 * with_entropy),
            Parts(activations=tokens * (kept * layers + 1.5 * layer), gradients=whole * self._layer),
            Parts(gradients=whole * self._root),
        )
        gradients = Parts(gradients=0 if self._on_host else self._size * self._trained / self._shards)
        return self.weights + self._optimizer + gradients + self._gathered() + largest(*moments)


def passes_of(subject: Subject) -> dict[str, str]:
    """Each pass of a step, in order, with the model that runs it. With LoRA, the actor is its own reference."""
    recipe = subject.recipe
    passes = {"old": "actor"} if recipe.correction.old_policy == "learner" else {}
    if subject.has_reference:
        passes["reference"] = "actor" if recipe.model.lora else "reference"
    return passes | ({"values": "critic", "critic": "critic"} if recipe.active_critic else {}) | {"actor": "actor"}


def estimate(subject: Subject, layout: Layout, shapes: Shapes, gpu: Gpu | None) -> Memory | str:
    """The memory, or why there is no estimate."""
    recipe, passes, gpus = subject.recipe, passes_of(subject), layout.gpus
    if layout.foreign:
        return f"memory is estimated for FSDP with a colocated engine, and this job uses {layout.foreign}"
    if gpus is None:
        return "the number of GPUs is unknown; `verlc plan --gpus N` takes it"
    if unknown := layout.engine.open_keys(["tensor_parallel", "share"]):
        return f"`{unknown[0]}` is unknown; give its variable with --env"
    tokens = {}
    for name in passes:
        if not (pieces := subject.upstream_pieces(name)):
            table = layout.passes[name]
            key = table.key("budget" if table.get("dynamic") and table.key("budget") else "size")
            return f"the micro-batches of the {PHASES[name]} phase have no known size; set `{key}`"
        tokens[name] = pieces.micro_tokens

    loras = {"actor": recipe.model.lora, "critic": recipe.active_critic.lora if recipe.active_critic else None}
    workers = {
        role: _Worker(role, layout.workers[role], shapes[role == "critic"], loras.get(role), gpus)
        for role in dict.fromkeys(passes.values())
    }

    def idle(but: str | None = None) -> Parts:
        return sum((worker.idle for role, worker in workers.items() if role != but), Parts())

    engine = _engine(subject, layout, shapes.actor, gpus)
    awake, shortfall = engine.awake(shapes.actor, gpu)
    asleep = Parts() if layout.engine.get("sleeps", True) else awake
    # The engine's weights wake first, and the actor's are gathered into them one tensor at a time.
    in_flight = Parts(weights=(SINGLE + HALF) * shapes.actor.embedding)
    woken = largest(asleep, engine.weights(shapes.actor))
    phases = {"weight sync": idle("actor") + workers["actor"].loaded + woken + in_flight, "sampling": idle() + awake}
    for name, role in passes.items():
        worker = workers[role]
        if name == role != "reference":
            working = worker.update(tokens[name], bool(recipe.loss.entropy_coef))
        else:
            working = worker.forward(tokens[name], name == "old" and bool(worker.table.get("reports_entropy")))
        phases[PHASES[name]] = idle(role) + asleep + working
    return Memory(phases, shortfall, [engine.note(shapes.actor, gpu)])


def _engine(subject: Subject, layout: Layout, shape: Shape, gpus: int) -> Vllm:
    table = layout.engine
    tensor_parallel, share = min(table.count("tensor_parallel", 1), gpus), table.get("share")
    own = -(-subject.sequences_in("step") * tensor_parallel // gpus)
    context = table.count("context") or (table.get("context_is_the_models") and shape.positions) or subject.length
    return Vllm(
        tensor_parallel,
        share if isinstance(share, int | float) and 0 < share <= 1 else 0.5,
        min(own, table.count("sequences", _DEFAULT_SEQUENCES)),
        table.count("batched_tokens", _DEFAULT_BATCHED_TOKENS),
        subject.length,
        context,
    )
