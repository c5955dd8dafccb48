"""Reading a run folder, finished or live. Every count comes from the logs, one record at a time."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from verlc_runtime.plan import Plan
from verlc_runtime.runs.reading import DamageError, read_log, read_manifest
from verlc_runtime.runs.records import (
    CHECKPOINTS,
    FINAL,
    AdvantageRecord,
    EventRecord,
    MetricsRecord,
    RewardRecord,
    SampleRecord,
    Status,
    TrajectoryRecord,
)


@dataclass(frozen=True)
class IterationSummary:
    iteration: int
    reward: float | None
    loss: float | None
    kl: float | None
    """From the reference policy, if the recipe has a KL term."""
    entropy: float | None
    response_length: float | None
    seconds: float | None


@dataclass(frozen=True)
class RunSummary:
    run_id: str
    path: str
    status: Status
    failure: str | None
    model: str | None
    started_at: str
    last_event_at: str | None
    planned: Plan
    iterations: int
    trajectories: int
    actor_updates: int
    critic_updates: int
    skipped_updates: int
    weights: str | None
    history: list[IterationSummary]


def summarise_iteration(record: MetricsRecord) -> IterationSummary:
    metric = record.metrics.get
    return IterationSummary(
        iteration=record.iteration,
        reward=metric("critic/score/mean"),
        loss=metric("actor/loss"),
        kl=metric("actor/kl_loss", metric("actor/reward_kl_penalty")),
        entropy=metric("actor/entropy"),
        response_length=metric("response_length/mean"),
        seconds=metric("timing_s/step"),
    )


def summarise_run(folder: Path) -> RunSummary:
    manifest = read_manifest(folder)
    completed = manifest.status == "completed"
    history = [summarise_iteration(record) for record in read_log(folder, MetricsRecord, completed)]
    if [entry.iteration for entry in history] != list(range(1, len(history) + 1)):
        raise DamageError(f"{folder / MetricsRecord.file} skips or repeats an iteration")
    events: Counter[str] = Counter()
    last_event_at = None
    for record in read_log(folder, EventRecord, completed):
        events[record.event] += 1
        last_event_at = record.time
    samples = {log: _count_samples(folder, log, completed) for log in (TrajectoryRecord, RewardRecord, AdvantageRecord)}
    if completed:
        plan = manifest.plan
        _expect(folder / MetricsRecord.file, "iterations", len(history), plan.iterations)
        updates = events["actor_update"] + events["actor_update_skipped"]
        _expect(folder / EventRecord.file, "actor updates", updates, plan.actor_updates)
        for log, count in samples.items():
            _expect(folder / log.file, "records", count, plan.trajectories)
    weights = folder / CHECKPOINTS / FINAL
    return RunSummary(
        run_id=manifest.run_id,
        path=str(folder),
        status=manifest.status,
        failure=manifest.failure,
        model=manifest.model.get("path"),
        started_at=manifest.started_at,
        last_event_at=last_event_at,
        planned=manifest.plan,
        iterations=len(history),
        trajectories=samples[TrajectoryRecord],
        actor_updates=events["actor_update"],
        critic_updates=events["critic_update"],
        skipped_updates=events["actor_update_skipped"],
        weights=str(weights) if any(weights.glob("*.safetensors")) else None,
        history=history,
    )


def _expect(path: Path, what: str, found: int, planned: int | None) -> None:
    if found != planned:
        raise DamageError(f"{path} holds {found} {what}, but the run completed with {planned}")


def _count_samples(folder: Path, log: type[SampleRecord], completed: bool) -> int:
    count, previous = 0, (0, 0, 0)
    for count, record in enumerate(read_log(folder, log, completed), start=1):
        identity = (record.iteration, record.group, record.sample)
        if identity <= previous:
            raise DamageError(f"{folder / log.file}, line {count}: the record is repeated or out of order")
        previous = identity
    return count
