"""The stored format of a run. Readers ignore fields that they do not know, so adding one needs no new version."""

from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict

from verlc_runtime.plan import Plan

RUN_FORMAT = 1
MANIFEST = "manifest.json"
FINAL_CHECKPOINT = "checkpoints/final"

Status = Literal["running", "completed", "failed", "interrupted"]


class Stored(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)

    run_format: int = RUN_FORMAT


class Manifest(Stored):
    run_id: str
    status: Status
    started_at: str
    ended_at: str | None = None
    failure: str | None = None
    plan: Plan
    model: dict[str, Any]
    data: dict[str, Any]
    reward: dict[str, Any]
    environment: dict[str, Any]


class Record(Stored):
    """One line of the log named by `file`."""

    file: ClassVar[str]


class SampleRecord(Record):
    """The three numbers identify a response across logs. Iterations count from 1, the others from 0."""

    iteration: int
    group: int
    sample: int


class TrajectoryRecord(SampleRecord):
    file = "trajectories.jsonl"

    policy_version: int
    data_file: str
    data_row: int
    response: str
    finish_reason: Literal["stop", "length"]
    prompt_tokens: list[int]
    response_tokens: list[int]
    logprobs: list[float]


class RewardRecord(SampleRecord):
    file = "rewards.jsonl"

    score: float
    details: dict[str, float | str]


class AdvantageRecord(SampleRecord):
    file = "advantages.jsonl"

    reward: float
    """The score less any KL penalty."""
    advantage: float


class MetricsRecord(Record):
    file = "metrics.jsonl"

    iteration: int
    metrics: dict[str, float | None]


class EventRecord(Record):
    file = "events.jsonl"

    time: str
    event: str
    details: dict[str, Any]


LOGS = (TrajectoryRecord, RewardRecord, AdvantageRecord, MetricsRecord, EventRecord)
