"""Fitting the source's placement to the target's rules. Nothing here changes what is learned."""

from __future__ import annotations

import math
from dataclasses import asdict, replace
from typing import Any

from verlc.tools.diff.sides import longest_sequence
from verlc.tools.translate.state import Raising
from verlc.upstream.placement import UpstreamPlacement, placement_keys

_NORMED = "seq-mean-token-sum-norm"


def put_cluster(job: Raising, wanted: UpstreamPlacement) -> None:
    cluster = _with_gpus(job, wanted)
    values = asdict(cluster) | _micro_batches(job, cluster)
    values["starts_afresh"] = job.facts["afresh"] if cluster.starts_afresh else None
    if isinstance(cluster.sequence_parallel, int) and cluster.sequence_parallel > 1:
        values["padding_free"] = True
    for name, keys in placement_keys(job.profile).items():
        for key in keys if values.get(name) is not None else ():
            is_used = "critic" not in key.split(".") or job.uses("critic")
            if is_used and (key.startswith("+") or job.has(key)):
                job.set(key.lstrip("+"), values[name], name)
    length = longest_sequence(job.meaning)
    for key, default in job.facts["holds_a_sequence"].items():
        if length and length > default and ("critic" not in key.split(".") or job.uses("critic")):
            job.set(key, length)
    _put_sampling_workers(job)


def _put_sampling_workers(job: Raising) -> None:
    """The older trainer gives each of them an equal share of the requests. ReMax also makes one for each prompt."""
    key, batches = job.facts.get("sampling_workers", ""), _batches(job)
    if job.has(key) and batches and not job.values.get("trainer.use_v1", job.stock.get("trainer.use_v1")):
        is_remax = str(job.get("advantage.estimator")).startswith("remax")
        job.set(
            key, math.gcd(job.stock.get(key), job.get("schedule.prompts_per_iteration") if is_remax else batches[0])
        )


def _batches(job: Raising) -> list[int] | None:
    """What the target shares out over its GPUs: the rows of an iteration, of each update, and any draw of prompts."""
    samples, batch = job.get("sampling.samples_per_prompt"), job.get("schedule.prompts_per_iteration")
    prompts = [batch, job.get("schedule.prompts_per_update"), job.get("critic.prompts_per_update") or batch]
    draws = [job.get("filter.prompts_per_draw") or batch] if job.facts["shares_out_prompts"] else []
    if not all(isinstance(size, int) for size in (samples, *prompts, *draws)):
        return None
    return [*(count * samples for count in prompts), *draws]


def _with_gpus(job: Raising, wanted: UpstreamPlacement) -> UpstreamPlacement:
    nodes, gpus, batches = wanted.nodes, wanted.gpus_per_node, _batches(job)
    if not (isinstance(nodes, int) and isinstance(gpus, int) and batches):
        return wanted
    shapes = [(count, each) for count in range(max(nodes, 1), 0, -1) for each in range(max(gpus, 1), 0, -1)]
    fitting = (shape for shape in shapes if math.gcd(*batches) % math.prod(shape) == 0)
    count, each = max(fitting, key=lambda shape: (math.prod(shape), shape[1]))
    if (count, each) != (nodes, gpus):
        job.notes.append(f"the batches do not divide over {nodes} x {gpus} GPUs, so the job takes {count} x {each}")

    def dividing(size: Any) -> Any:
        return math.gcd(size, count * each) if isinstance(size, int) else size

    sizes = {name: dividing(getattr(wanted, name)) for name in ("tensor_parallel", "sequence_parallel")}
    return replace(wanted, nodes=count, gpus_per_node=each, **sizes)


def _micro_batches(job: Raising, cluster: UpstreamPlacement) -> dict[str, Any]:
    length, fixed = longest_sequence(job.meaning), _size_in_the_maths(job)
    update = fixed or cluster.update_sequences
    packs, sharers = update is None, cluster.sequence_parallel if isinstance(cluster.sequence_parallel, int) else 1
    values: dict[str, Any] = {"packs": packs}
    for work, sequences, tokens in (
        ("update", update, cluster.update_tokens),
        ("scoring", cluster.scoring_sequences or update, cluster.scoring_tokens or cluster.update_tokens),
    ):
        if packs and job.facts["budget_is_in_sequences"]:
            stock = job.stock.get(placement_keys(job.profile)[f"{work}_sequences"][0])
            sequences, tokens = tokens * sharers // length if isinstance(tokens, int) and length else stock, None
        elif packs:
            budget = tokens or job.stock.get(placement_keys(job.profile)[f"{work}_tokens"][0])
            sequences, tokens = (
                None,
                max(budget, math.ceil((length or 0) / sharers)) if isinstance(budget, int) else budget,
            )
        values[f"{work}_sequences"] = _dividing_the_share(job, cluster, work, sequences)
        values[f"{work}_tokens"] = tokens if packs else None
    if _averages_micro_batches(job) and values["update_sequences"] == 1 and _aggregates(job, "token-mean"):
        # A mean of one-sequence token means would be another loss.
        return _micro_batches(job, replace(cluster, update_sequences=None)) if not fixed else values
    return values


def _averages_micro_batches(job: Raising) -> bool:
    return job.profile.system == "verl" and job.overlay.dialect.legacy_workers != "never"


def _aggregates(job: Raising, mode: str) -> bool:
    return any(value == mode for key, value in job.meaning.items() if key.endswith("aggregation"))


def _size_in_the_maths(job: Raising) -> int | None:
    """Some releases divide a micro-batch's sum by the response limit alone, so its size sets the divisor."""
    if not (_averages_micro_batches(job) and _aggregates(job, _NORMED)):
        return None
    if job.overlay.dialect.sum_norm_counts_sequences:
        return None
    return max(1, round(job.known("sampling.max_response_tokens") / job.known("loss.scale_tokens")))


def _dividing_the_share(job: Raising, cluster: UpstreamPlacement, work: str, sequences: Any) -> Any:
    """The largest size up to `sequences` that divides a replica's share of each batch that this work runs on."""
    # The critic takes the same size, and splits no sequence over GPUs.
    sizes = (cluster.nodes, cluster.gpus_per_node, 1 if job.uses("critic") else cluster.sequence_parallel or 1)
    batches = _batches(job)
    nodes, gpus, sharers = (size if isinstance(size, int) else 0 for size in sizes)
    if not (isinstance(sequences, int) and batches and nodes and gpus and sharers):
        return sequences
    share = math.gcd(*batches[: 3 if work == "update" else 1]) * sharers // (nodes * gpus)
    return next(size for size in range(max(1, min(sequences, share)), 0, -1) if share % size == 0)
