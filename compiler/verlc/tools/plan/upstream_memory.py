"""An estimate for verl and EasyR1 under FSDP with a colocated engine, from a reading of their workers."""

from dataclasses import dataclass

from verlc.assets.model_shape import Shape, Shapes
from verlc.recipe.batches import ceil_div
from verlc.tools.plan.gpus import Gpu
from verlc.tools.plan.layout import SettingGroup, UpstreamLayout
from verlc.tools.plan.memory import HALF, SINGLE, Memory, Parts, VllmMemory, inference_bytes, largest, layer_bytes
from verlc.tools.plan.models import PHASES, ModelSize, models_of, passes_of
from verlc.tools.plan.planned_job import PlannedJob

_HALF_NAMES = ("bf16", "bfloat16", "fp16", "float16", "16")
_FUSED_TOKENS, _ENTROPY_TOKENS = 512, 2048
_DEFAULT_SEQUENCES, _DEFAULT_BATCHED_TOKENS = 1024, 8192


@dataclass(frozen=True)
class _FsdpModel(ModelSize):
    """One model under FSDP, which computes in bfloat16 whatever it stores."""

    settings: SettingGroup
    gpus: int

    @property
    def _size(self) -> int:
        dtype = self.settings.get("weights_dtype", "bf16" if self.role == "reference" else "fp32")
        return HALF if str(dtype) in _HALF_NAMES else SINGLE

    @property
    def _shards(self) -> int:
        return min(self.settings.count("shards", self.gpus), self.gpus)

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

    def _gathered(self) -> Parts:
        """The root, the layer at work and the one that is being fetched. verl's FSDP1 always reshards its layers."""
        keeps_all = not self.settings.get("reshards", True) and self.settings.get("strategy") != "fsdp"
        return Parts(weights=HALF * (self.parameters if keeps_all else self._root + 2 * self.per_layer))

    def _logits(self, tokens: int, copies: int, entropy_copies: int) -> Parts:
        """The logits come in bfloat16, and the entropy works on them in float32."""
        if self.role == "critic":
            return Parts()
        if self.settings.get("fused_head"):
            return Parts(logits=4 * SINGLE * min(tokens, _FUSED_TOKENS) * self.shape.vocabulary)
        in_chunks = self.settings.get("chunked_entropy") and copies == 1
        entropy = entropy_copies * SINGLE * (min(tokens, _ENTROPY_TOKENS) if in_chunks else tokens)
        return Parts(logits=(copies * HALF * tokens + entropy) * self.shape.vocabulary)

    def forward(self, tokens: int, with_entropy: bool) -> Parts:
        inside = Parts(activations=tokens * inference_bytes(self.shape))
        at_head = Parts(activations=tokens * HALF * self.shape.hidden) + self._logits(tokens, 1, int(with_entropy))
        return self.loaded + self._gathered() + largest(inside, at_head)

    def update(self, tokens: int, with_entropy: bool) -> Parts:
        shape, layer = self.shape, layer_bytes(self.shape)
        kept = HALF * shape.hidden if self.settings.get("checkpointing") else layer
        layers = 2 if self.settings.get("activation_offload") else shape.layers
        # A unit's whole gradient exists in bfloat16, and again in float32 while it is reduced.
        whole = 0 if self.lora else HALF + SINGLE
        moments = (
            Parts(activations=tokens * kept * layers) + self._logits(tokens, 2, 2 * with_entropy),
            Parts(activations=tokens * (kept * layers + 1.5 * layer), gradients=whole * self.per_layer),
            Parts(gradients=whole * self._root),
        )
        gradients = Parts(gradients=0 if self._is_on_cpu else self._size * self.trained / self._shards)
        return self.weights + self._optimizer + gradients + self._gathered() + largest(*moments)


def estimate(job: PlannedJob, layout: UpstreamLayout, shapes: Shapes, gpu: Gpu | None) -> Memory | str:
    """The memory, or why there is no estimate."""
    recipe, passes, gpus = job.recipe, passes_of(job.recipe), layout.gpus
    if layout.unsupported:
        return f"memory is estimated for FSDP with a colocated engine, and this job uses {layout.unsupported}"
    if gpus is None:
        return "the number of GPUs is unknown; `verlc plan --gpus N` takes it"
    if unknown := layout.engine.open_keys(["tensor_parallel", "memory_share"]):
        return f"`{unknown[0]}` is unknown; give its variable with --env"
    tokens = {}
    for name in passes:
        if not (micro := job.micro_batches(name)):
            key = layout.passes[name].budget_key or layout.passes[name].key("size")
            return f"the micro-batches of the {PHASES[name]} phase have no known size; set `{key}`"
        tokens[name] = micro.tokens

    models = models_of(recipe, shapes, fused_experts=False)
    workers = {
        role: _FsdpModel(**vars(size), settings=layout.workers[role], gpus=gpus) for role, size in models.items()
    }

    def idle(but: str | None = None) -> Parts:
        return sum((worker.idle for role, worker in workers.items() if role != but), Parts())

    engine = _engine(job, layout, shapes.actor, gpus)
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
            working = worker.forward(tokens[name], name == "old" and bool(worker.settings.get("reports_entropy")))
        phases[PHASES[name]] = idle(role) + asleep + working
    return Memory(phases, shortfall, [engine.note(shapes.actor, gpu)])


def _engine(job: PlannedJob, layout: UpstreamLayout, shape: Shape, gpus: int) -> VllmMemory:
    settings = layout.engine
    tensor_parallel, share = min(settings.count("tensor_parallel", 1), gpus), settings.get("memory_share")
    own = ceil_div(job.sequences_in("step") * tensor_parallel, gpus)
    context = settings.count("context") or (settings.get("context_is_the_models") and shape.positions) or job.length
    return VllmMemory(
        tensor_parallel,
        share if isinstance(share, int | float) and 0 < share <= 1 else 0.5,
        min(own, settings.count("sequences", _DEFAULT_SEQUENCES)),
        settings.count("batched_tokens", _DEFAULT_BATCHED_TOKENS),
        job.length,
        context,
    )
