"""What a run's event log comes to."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from verlc.core.redaction import redact_tree
from verlc_runtime.runs.reading import DamageError, read_log
from verlc_runtime.runs.records import EventRecord


@dataclass(frozen=True)
class Resume:
    time: str
    checkpoint: str | None
    """None if the run started over."""
    identity: str | None
    displaced: str
    cause: str | None = None
    """Of a restart that the run made by itself."""


@dataclass(frozen=True)
class Mismatch:
    iteration: int
    gap: float


class EventTally:
    def __init__(self, folder: Path, completed: bool) -> None:
        self.counts: Counter[str] = Counter()
        self.last_at: str | None = None
        self.resumes: list[Resume] = []
        self.mismatches: list[Mismatch] = []
        resume, mismatch = TypeAdapter(Resume), TypeAdapter(Mismatch)
        for line, record in enumerate(read_log(folder, EventRecord, completed), start=1):
            self.counts[record.event] += 1
            self.last_at = record.time
            try:
                if record.event == "run_resumed":
                    self.resumes.append(resume.validate_python({**redact_tree(record.details), "time": record.time}))
                elif record.event == "engine_mismatch":
                    self.mismatches.append(mismatch.validate_python(record.details))
            except ValidationError as error:
                place, key = f"{folder / EventRecord.file}, line {line}", error.errors()[0]["loc"][0]
                raise DamageError(f"{place} is corrupt: `details.{key}` is missing or of the wrong type") from None

    def attempts(self, role: str) -> int:
        return self.counts[f"{role}_update"] + self.counts[f"{role}_update_skipped"]
