"""The changes of placement that `--fit` may make, the least costly first."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from verlc.assets.model_shape import Shape
from verlc.recipe.batches import ceil_div
from verlc.tools.plan.changes import Changes
from verlc.tools.plan.layout import SettingGroup, UpstreamLayout
from verlc.tools.plan.models import passes_of
from verlc.tools.plan.planned_job import PlannedJob

_LARGEST_MICRO_BATCH = 128
_TUNED = (
    *("micro_batch_tokens", "generation_batch", "vllm.memory_share", "vllm.offload_learner", "reshard"),
    *("gradient_checkpointing", "shard_size", "sequence_parallel", "offload"),
)
_RECOMPUTE = {"recompute": "full", "recompute_method": "uniform", "recompute_layers": 1}
_CPU_OPTIMIZER = {"cpu_optimizer": True, "cpu_optimizer_share": 1, "precision_aware": True}
_SHARES = [step / 20 for step in range(2, 19)]


class Adjustment(NamedTuple):
    options: list[Changes]
    """Alternatives, the smallest change first."""
    reason: str


def adjustments_of(job: PlannedJob, shape: Shape, fixed: frozenset[str]) -> list[Adjustment]:
    """`fixed` names upstream's passes whose micro-batches must stay as they are."""
    return list(_for_upstream(job, job.layout, shape, fixed) if job.layout else _for_recipe(job, shape))


def _halvings(size: int, least: int) -> list[int]:
    return sorted({max(size >> times, least) for times in range(1, size.bit_length())} - {size}, reverse=True)


def _other_widths(width: int, gpus: int, shape: Shape) -> list[int]:
    """The wider ones first, since a narrower one saves no memory and can only fix an error."""
    widths = shape.tensor_parallel_sizes(gpus)
    return [other for other in widths if other > width] + [other for other in reversed(widths) if other < width]


def _for_recipe(job: PlannedJob, shape: Shape) -> Iterator[Adjustment]:
    """verlc chooses sizes that fit wherever a recipe leaves them open, so it is enough to unset them."""
    placement, reason = job.recipe.placement, "lets verlc choose"
    keys = (f"placement.{name}" for name in _TUNED)
    freed = {key: None for key in keys if job.values[key] is not None}
    yield from (Adjustment([{key: None}], reason) for key in freed)
    yield Adjustment([freed] * (len(freed) > 1), reason)
    if placement.engine != "embedded" and not placement.vllm.own_replicas:
        widths = _other_widths(placement.vllm.tensor_parallel, placement.workers, shape)
        options: list[Changes] = [{"placement.vllm.tensor_parallel": width} for width in widths]
        yield Adjustment(options, "spreads vLLM's weights over more GPUs")


def _set(group: SettingGroup, name: str, values: list[Any], reason: str) -> Adjustment:
    key = group.key(name)
    is_free = key in group.config.values and not group.open_keys([name])
    return Adjustment([{str(key): value} for value in values if is_free and value != group.get(name)], reason)


def _set_together(group: SettingGroup, values: Mapping[str, Any], reason: str) -> Adjustment:
    """Settings that verl passes on to Megatron, which need not be among its defaults."""
    option = {key: value for name, value in values.items() if (key := group.key(name))}
    return Adjustment([option] * (len(option) == len(values) and not group.open_keys(values)), reason)


def _model_splits(workers: Sequence[SettingGroup], shape: Shape, gpus: int, node: int) -> Iterator[Adjustment]:
    """Every model gets the same sizes, as they share their process groups."""
    actor = workers[0]
    tensor, pipeline = actor.count("tensor_parallel", 1), actor.count("pipeline_parallel", 1)
    left = gpus // (tensor * pipeline)
    expert_tensor = actor.count("expert_tensor_parallel", tensor)
    for name, total, reason in (
        ("expert_parallel", math.gcd(shape.experts or 1, gpus // (pipeline * expert_tensor)), "the experts"),
        ("tensor_parallel", math.gcd(shape.kv_heads, node, tensor * left), "each layer"),
        ("pipeline_parallel", math.gcd(shape.layers, pipeline * left), "the layers"),
    ):
        keys = [key for group in workers if (key := group.key(name)) and key in group.config.values]
        sizes = [size for size in range(actor.count(name, 1) + 1, total + 1) if total % size == 0]
        yield Adjustment([dict.fromkeys(keys, size) for size in sizes if keys], f"splits {reason} over more GPUs")


def _for_upstream(job: PlannedJob, layout: UpstreamLayout, shape: Shape, fixed: frozenset[str]) -> Iterator[Adjustment]:
    passes, engine, gpus = passes_of(job.recipe), layout.engine, layout.gpus or 1
    workers = [layout.workers[role] for role in dict.fromkeys(passes.values())]
    actor = layout.workers["actor"]
    for group in workers:
        yield _set(group, "checkpointing", [True], "recomputes activations instead of keeping them")
        yield _set_together(group, _RECOMPUTE, "recomputes activations instead of keeping them")
        yield _set(group, "distributed_optimizer", [True], "shards the optimiser over the replicas")
    yield _set(engine, "sleeps", [True], "the engine gives its memory back while the others work")
    if engine.get("context_is_the_models") and not 0 < engine.count("context") <= job.length:
        yield _set(engine, "context", [job.length], "the longest prompt and response, not the model's limit")
    yield from (_smaller_micro_batches(job, layout, name) for name in passes if name not in fixed)
    for group in (layout.passes[name] for name in passes):
        if group.budget_key:
            yield _set(group, "size", [1], "upstream checks this size, though it batches by tokens")
    yield _set(actor, "chunked_entropy", [True], "computes the entropy in chunks")
    nearest_first = sorted(_SHARES, key=lambda share: abs(share - engine.get("memory_share", 0.5)))
    yield _set(engine, "memory_share", nearest_first, "the engine's share of each GPU")
    for name, what in (("offload_optimizer", "the optimiser"), ("offload_parameters", "the weights")):
        yield from (_set(group, name, [True], f"keeps {what} in the host's memory between uses") for group in workers)
    node = min(gpus, layout.cluster.count("gpus_per_node", gpus))
    widths = _other_widths(engine.count("tensor_parallel", 1), node, shape)
    yield _set(engine, "tensor_parallel", widths, "the GPUs over which the engine spreads its weights")
    for group in workers:
        yield _set(group, "shards", [-1], "shards over all the GPUs")
        yield _set(group, "reshards", [True], "gives each layer's weights back after its use")
    yield _set(actor, "fused_head", [True], "never holds all the logits")
    for group in workers:
        yield _set(group, "activation_offload", [True], "keeps activations in the host's memory")
    yield from _model_splits(workers, shape, gpus, node)
    yield from (_split(job, layout, name, shape) for name in passes if name not in fixed)
    for group in workers:
        yield _set_together(group, _CPU_OPTIMIZER, "steps the optimiser on the CPU, which is slow")
        if group.get("strategy") in ("fsdp2", "veomni"):
            yield _set(group, "cpu_offload", [True], "steps the optimiser on the CPU, which is slow")


def _smaller_micro_batches(job: PlannedJob, layout: UpstreamLayout, name: str) -> Adjustment:
    group, gpus = layout.passes[name], layout.gpus or 1
    ways = min(group.count("sequence_parallel", 1), gpus)
    if key := group.budget_key:
        budget, least = group.budget, ceil_div(job.length, ways)
        budgets = _halvings(budget, least) if budget >= least else [least]
        return Adjustment([{key: tokens} for tokens in budgets], "the tokens in one micro-batch")
    own, key = ceil_div(job.sequences_in(name), layout.replicas(ways)), group.key("size")
    most = min(own, group.count("size", _LARGEST_MICRO_BATCH + 1) - 1, 4096)
    # Upstream refuses a size for all GPUs together beside one for each.
    cleared = {str(group.key("global_size")): None} if group.get("global_size") else {}
    sizes = [size for size in range(most, 0, -1) if own % size == 0]
    return Adjustment([{str(key): size, **cleared} for size in sizes], "the sequences in one micro-batch")


def _split(job: PlannedJob, layout: UpstreamLayout, name: str, shape: Shape) -> Adjustment:
    group, actor, key = layout.passes[name], layout.workers["actor"], layout.passes[name].key("sequence_parallel")
    options: list[Changes] = []
    # The old log-probabilities use the actor's setting, so it is changed only for the actor's pass.
    widths = _other_widths(group.count("sequence_parallel", 1), layout.replicas(1), shape)
    for ways in widths if key and name != "old" else ():
        option: dict[str, Any] = {str(key): ways}
        if budget := group.budget_key:
            option[budget] = ceil_div(job.length, ways)
        if ways > 1 and not actor.get("padding_free"):
            option[str(actor.key("padding_free"))] = True
        options.append(option)
    return Adjustment(options, "splits each sequence over several GPUs")
