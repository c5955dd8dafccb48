"""The changes of placement that `--fit` may make, the least costly first."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from verlc.assets.model_shape import Shape
from verlc.tools.plan.layout import Layout, Table
from verlc.tools.plan.subject import Subject
from verlc.tools.plan.upstream_memory import passes_of
from verlc.tools.plan.variants import Changes

_LARGEST_MICRO_BATCH = 128
_TUNED = (
    *("micro_batch_tokens", "generation_batch", "vllm.memory_share", "vllm.offload_learner", "reshard"),
    *("gradient_checkpointing", "shard_size", "sequence_parallel", "offload"),
)
_SHARES = [step / 20 for step in range(2, 19)]


class Move(NamedTuple):
    options: list[Changes]
    """The mildest first."""
    reason: str


def moves_of(subject: Subject, shape: Shape, fixed: frozenset[str]) -> list[Move]:
    """`fixed` names upstream's passes whose micro-batches must stay as they are."""
    moves = _upstream(subject, subject.layout, shape, fixed) if subject.layout else _own(subject, shape)
    return [move for move in moves if move.options]


def _halvings(size: int, least: int) -> list[int]:
    return sorted({max(size >> times, least) for times in range(1, size.bit_length())} - {size}, reverse=True)


def _other_shares(share: Any) -> list[float]:
    """The nearest first."""
    return sorted((other for other in _SHARES if other != share), key=lambda other: abs(other - share))


def _other_widths(width: int, gpus: int, shape: Shape) -> list[int]:
    """The wider ones first, as the narrower only mend a fault."""
    widths = shape.tensor_parallel_sizes(gpus)
    return [other for other in widths if other > width] + [other for other in reversed(widths) if other < width]


def _own(subject: Subject, shape: Shape) -> Iterator[Move]:
    """Tuning finds the sizes that fit, so a recipe need only leave them to it."""
    placement, reason = subject.recipe.placement, "lets verlc choose"
    keys = (f"placement.{name}" for name in _TUNED)
    freed = {key: None for key in keys if subject.values[key] is not None}
    yield from (Move([{key: None}], reason) for key in freed)
    yield Move([freed] * (len(freed) > 1), reason)
    if placement.engine != "embedded" and not placement.vllm.own_replicas:
        widths = _other_widths(placement.vllm.tensor_parallel, placement.workers, shape)
        yield Move(
            [{"placement.vllm.tensor_parallel": width} for width in widths], "spreads vLLM's weights over more GPUs"
        )


def _set(table: Table, name: str, values: list[Any], reason: str) -> Move:
    key = table.key(name)
    is_free = key in table.config.values and not table.open_keys([name])
    return Move([{str(key): value} for value in values if is_free and value != table.get(name)], reason)


def _upstream(subject: Subject, layout: Layout, shape: Shape, fixed: frozenset[str]) -> Iterator[Move]:
    passes, engine, gpus = passes_of(subject), layout.engine, layout.gpus or 1
    workers = [layout.workers[role] for role in dict.fromkeys(passes.values())]
    actor = layout.workers["actor"]
    for table in workers:
        yield _set(table, "checkpointing", [True], "recomputes activations instead of keeping them")
    yield _set(engine, "sleeps", [True], "the engine gives its memory back while the others work")
    if engine.get("context_is_the_models") and not 0 < engine.count("context") <= subject.length:
        yield _set(engine, "context", [subject.length], "the longest prompt and response, not the model's limit")
    yield from (_smaller_pieces(subject, layout, name) for name in passes if name not in fixed)
    for table in (layout.passes[name] for name in passes):
        if table.get("dynamic") and table.key("budget"):
            yield _set(table, "size", [1], "upstream checks this size, though it batches by tokens")
    yield _set(actor, "chunked_entropy", [True], "computes the entropy in pieces")
    yield _set(engine, "share", _other_shares(engine.get("share", 0.5)), "the engine's share of each GPU")
    for name, what in (("offload_optimizer", "the optimiser"), ("offload_weights", "the weights")):
        yield from (_set(table, name, [True], f"keeps {what} in the host's memory between uses") for table in workers)
    node = min(gpus, layout.cluster.count("gpus_per_node", gpus))
    widths = _other_widths(engine.count("tensor_parallel", 1), node, shape)
    yield _set(engine, "tensor_parallel", widths, "the GPUs over which the engine spreads its weights")
    for table in workers:
        yield _set(table, "shards", [-1], "shards over all the GPUs")
        yield _set(table, "reshards", [True], "gives each layer's weights back after its use")
    yield _set(actor, "fused_head", [True], "never holds all the logits")
    yield from (
        _set(table, "activation_offload", [True], "keeps activations in the host's memory") for table in workers
    )
    yield from (_split(subject, layout, name, shape) for name in passes if name not in fixed)
    for table in workers:
        if table.get("strategy") == "fsdp2":
            yield _set(table, "on_host", [True], "steps the optimiser on the CPU, which is slow")


def _smaller_pieces(subject: Subject, layout: Layout, name: str) -> Move:
    table, gpus = layout.passes[name], layout.gpus or 1
    ways = min(table.count("ways", 1), gpus)
    if table.get("dynamic") and (key := table.key("budget")):
        budget, least = table.count("budget", table.count("default_budget")), -(-subject.length // ways)
        budgets = _halvings(budget, least) if budget >= least else [least]
        return Move([{key: tokens} for tokens in budgets], "the tokens in one micro-batch")
    own, key = -(-subject.sequences_in(name) // (gpus // ways)), table.key("size")
    most = min(own, table.count("size", _LARGEST_MICRO_BATCH + 1) - 1, 4096)
    # Upstream refuses a size for all GPUs together beside one for each.
    cleared = {str(table.key("global_size")): None} if table.get("global_size") else {}
    sizes = [size for size in range(most, 0, -1) if own % size == 0]
    return Move([{str(key): size, **cleared} for size in sizes], "the sequences in one micro-batch")


def _split(subject: Subject, layout: Layout, name: str, shape: Shape) -> Move:
    table, actor, key = layout.passes[name], layout.workers["actor"], layout.passes[name].key("ways")
    options: list[Changes] = []
    # The old log-probabilities share the actor's setting, which is that pass's to change.
    for ways in _other_widths(table.count("ways", 1), layout.gpus or 1, shape) if key and name != "old" else ():
        option: dict[str, Any] = {str(key): ways}
        if table.get("dynamic") and (budget := table.key("budget")):
            option[budget] = -(-subject.length // ways)
        if ways > 1 and not actor.get("unpadded"):
            option[str(actor.key("unpadded"))] = True
        options.append(option)
    return Move(options, "splits each sequence over several GPUs")
