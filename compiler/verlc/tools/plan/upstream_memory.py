"""An estimate for verl and EasyR1 with a colocated engine, from a reading of their workers."""

from collections.abc import Iterator, Mapping

from verlc.assets.model_shape import Shape, Shapes
from verlc.recipe.batches import MicroBatches, ceil_div
from verlc.tools.plan.fsdp_memory import FsdpModel
from verlc.tools.plan.gpus import Gpu
from verlc.tools.plan.layout import UpstreamLayout
from verlc.tools.plan.megatron_memory import PARALLEL_SIZES, MegatronModel, Parallelism
from verlc.tools.plan.memory import HALF, SINGLE, Memory, Parts, VllmMemory, largest
from verlc.tools.plan.models import PHASES, models_of, passes_of
from verlc.tools.plan.planned_job import PlannedJob

_DEFAULT_SEQUENCES, _DEFAULT_BATCHED_TOKENS = 1024, 8192

_Workers = Mapping[str, FsdpModel | MegatronModel]
"""The models on one GPU, by role."""


def estimate(job: PlannedJob, layout: UpstreamLayout, shapes: Shapes, gpu: Gpu | None) -> Memory | str:
    """The memory, or why there is no estimate. With a pipeline, each phase is that of the stage which needs most."""
    gpus = layout.gpus
    if layout.unsupported:
        covered = "FSDP, Megatron and VeOmni with a colocated engine"
        return f"memory is estimated for {covered}, and this job uses {layout.unsupported}"
    if gpus is None:
        return "the number of GPUs is unknown; `verlc plan --gpus N` takes it"
    unknown = layout.engine.open_keys(["tensor_parallel", "memory_share"])
    if unknown := unknown + layout.workers["actor"].open_keys(PARALLEL_SIZES):
        return f"`{unknown[0]}` is unknown; give its variable with --env"
    if layout.model_parallel > gpus:
        return f"one copy of the model is split over {layout.model_parallel} GPUs, and the job has {gpus}"
    micro_batches = {}
    for name in passes_of(job.recipe):
        if not (micro := job.micro_batches(name)):
            key = layout.passes[name].budget_key or layout.passes[name].key("size")
            return f"the micro-batches of the {PHASES[name]} phase have no known size; set `{key}`"
        micro_batches[name] = micro
    engine = _engine(job, layout, shapes.actor, gpus)
    awake, shortfall = engine.awake(shapes.actor, gpu)
    asleep = Parts() if layout.engine.get("sleeps", True) else awake
    # The engine's weights wake first, and the actor's are gathered into them one tensor at a time.
    in_flight = Parts(weights=(SINGLE + HALF) * shapes.actor.embedding)
    syncing = largest(asleep, engine.weights(shapes.actor)) + in_flight
    stages = [
        {"weight sync": _idle(workers, "actor") + workers["actor"].loaded + syncing, "sampling": _idle(workers) + awake}
        | {phase: parts + asleep for phase, parts in _passes(job, workers, micro_batches)}
        for workers in _workers_by_stage(job, layout, shapes, gpus)
    ]
    phases = {phase: largest(*(stage[phase] for stage in stages)) for phase in stages[0]}
    return Memory(phases, shortfall, [engine.note(shapes.actor, gpu)])


def _workers_by_stage(job: PlannedJob, layout: UpstreamLayout, shapes: Shapes, gpus: int) -> Iterator[_Workers]:
    models = models_of(job.recipe, shapes, fused_experts=False)
    sizes = {role: {**vars(size), "settings": layout.workers[role]} for role, size in models.items()}
    if layout.backend != "megatron":
        yield {role: FsdpModel(**size, gpus=gpus) for role, size in sizes.items()}
        return
    split = Parallelism.of(layout.workers["actor"], gpus)
    for stage in sorted(split.stages):
        yield {role: MegatronModel(**size, split=split, stage=stage) for role, size in sizes.items()}


def _idle(workers: _Workers, but: str | None = None) -> Parts:
    return sum((worker.idle for role, worker in workers.items() if role != but), Parts())


def _passes(job: PlannedJob, workers: _Workers, sizes: Mapping[str, MicroBatches]) -> Iterator[tuple[str, Parts]]:
    for name, role in passes_of(job.recipe).items():
        worker = workers[role]
        if name == role != "reference":
            with_entropy = job.recipe.loss.entropy_coef or worker.settings.get("always_entropy")
            working = worker.update(sizes[name], bool(with_entropy))
        else:
            working = worker.forward(sizes[name], name == "old" and bool(worker.settings.get("reports_entropy")))
        yield PHASES[name], _idle(workers, role) + working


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
        min(settings.count("expert_parallel", 1), gpus),
        1 if settings.get("quantization") == "fp8" else HALF,
    )
