"""Reading a run folder, finished or live. Every count comes from the logs, one record at a time."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from verlc.errors import InputError, VerlcError
from verlc_runtime.plan import Plan
from verlc_runtime.runs.records import (
    FINAL_CHECKPOINT,
    MANIFEST,
    RUN_FORMAT,
    AdvantageRecord,
    EventRecord,
    Manifest,
    MetricsRecord,
    Record,
    RewardRecord,
    SampleRecord,
    Status,
    Stored,
    TrajectoryRecord,
)

RESTORE = "restore the run folder from a copy"

S = TypeVar("S", bound=Stored)
R = TypeVar("R", bound=Record)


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
    manifest = _read_manifest(folder)
    completed = manifest.status == "completed"
    history = [summarise_iteration(record) for record in _read_log(folder, MetricsRecord, completed)]
    if [entry.iteration for entry in history] != list(range(1, len(history) + 1)):
        raise VerlcError(f"{folder / MetricsRecord.file} skips or repeats an iteration", RESTORE)
    events: Counter[str] = Counter()
    last_event_at = None
    for record in _read_log(folder, EventRecord, completed):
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
    weights = folder / FINAL_CHECKPOINT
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
        raise VerlcError(f"{path} holds {found} {what}, but the run completed with {planned}", RESTORE)


def _count_samples(folder: Path, log: type[SampleRecord], completed: bool) -> int:
    count, previous = 0, (0, 0, 0)
    for count, record in enumerate(_read_log(folder, log, completed), start=1):
        identity = (record.iteration, record.group, record.sample)
        if identity <= previous:
            raise VerlcError(f"{folder / log.file}, line {count}: the record is repeated or out of order", RESTORE)
        previous = identity
    return count


def _read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        text = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"{folder} is not a run: cannot read {path}: {error.strerror}",
            "give a folder that `verlc train` wrote, such as runs/ID",
        ) from None
    return _parse(Manifest, text, str(path))


def _read_log(folder: Path, log: type[R], completed: bool) -> Iterator[R]:
    path = folder / log.file
    try:
        with path.open("rb") as lines:
            for number, line in enumerate(lines, start=1):
                if not completed and not line.endswith(b"\n"):
                    return  # The writer is, or was, in the middle of it.
                yield _parse(log, line, f"{path}, line {number}")
    except OSError as error:
        raise VerlcError(f"cannot read {path}: {error.strerror}", RESTORE) from None


def _parse(kind: type[S], text: bytes, place: str) -> S:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        raise VerlcError(f"{place} is corrupt: it is not valid JSON", RESTORE) from None
    version = fields.get("run_format") if isinstance(fields, dict) else None
    if not isinstance(version, int):
        raise VerlcError(f"{place} is corrupt: it has no `run_format`", RESTORE)
    if version > RUN_FORMAT:
        raise VerlcError(f"{place} has run format {version}, but this verlc reads up to {RUN_FORMAT}", "upgrade verlc")
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise VerlcError(f"{place} is corrupt: `{key}`: {fault['msg'].lower()}", RESTORE) from None
