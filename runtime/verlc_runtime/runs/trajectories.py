"""The three logs of responses, read together and checked against each other."""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from verlc.core.errors import InputError
from verlc_runtime.runs.reading import DamageError, read_log
from verlc_runtime.runs.records import AdvantageRecord, RewardRecord, SampleRecord, TrajectoryRecord

SAMPLE_LOGS: tuple[type[SampleRecord], ...] = (TrajectoryRecord, RewardRecord, AdvantageRecord)
EXTREMES_KEPT = 5


class MergedRecord(AdvantageRecord, RewardRecord, TrajectoryRecord):
    """What the three logs say about one response."""

    run_format: SkipJsonSchema[int] = Field(exclude=True)
    name: str
    """ITERATION.GROUP.SAMPLE"""


class Sample(NamedTuple):
    trajectory: TrajectoryRecord
    reward: RewardRecord
    advantage: AdvantageRecord

    @property
    def name(self) -> str:
        return ".".join(map(str, _identity(self.trajectory)))

    def merged(self) -> MergedRecord:
        return MergedRecord(name=self.name, **{name: value for record in self for name, value in record})


@dataclass
class Statistics:
    """Welford's running moments."""

    count: int = 0
    mean: float = 0.0
    std: float = 0.0
    min: float = math.inf
    max: float = -math.inf

    def add(self, values: Sequence[float]) -> None:
        if not values:
            return
        size, mean = len(values), sum(values) / len(values)
        total, shift = self.count + size, mean - self.mean
        squares = self.std * self.std * self.count + sum((value - mean) * (value - mean) for value in values)
        self.std = math.sqrt((squares + shift * shift * self.count * size / total) / total)
        self.count, self.mean = total, self.mean + shift * size / total
        self.min, self.max = min(self.min, *values), max(self.max, *values)


class SampleStatistics:
    """What is kept of any number of responses: counts, moments, each iteration's total score, and the extremes."""

    def __init__(self, folder: Path, completed: bool) -> None:
        self.counts = dict.fromkeys((log.file for log in SAMPLE_LOGS), 0)
        self.spreads = {name: Statistics() for name in ("reward", "advantage", "return", "value", "response_length")}
        self.scores: dict[int, tuple[int, float]] = {}
        """By iteration: how many, and their sum."""
        self._extremes: dict[int, list[tuple[float, int, Sample]]] = {1: [], -1: []}
        for number, sample in enumerate(read_samples(folder, completed, self.counts)):
            self._add(number, sample)

    def _add(self, number: int, sample: Sample) -> None:
        trajectory, reward, advantage = sample
        figures: dict[str, Sequence[float]] = {
            "reward": [reward.score],
            "advantage": [advantage.advantage],
            "return": advantage.returns or [],
            "value": advantage.values or [],
            "response_length": [trajectory.response_length],
        }
        for name, values in figures.items():
            self.spreads[name].add(values)
        if trajectory.turns:
            self.spreads.setdefault("turns", Statistics()).add([len(trajectory.turns)])
        count, total = self.scores.get(reward.iteration, (0, 0.0))
        self.scores[reward.iteration] = (count + 1, total + reward.score)
        for sign, kept in self._extremes.items():
            # Among equals the later one wins, as it says more about the model that the run ends with.
            keep = heapq.heappush if len(kept) < EXTREMES_KEPT else heapq.heappushpop
            keep(kept, (sign * reward.score, number, sample))

    @property
    def best(self) -> list[Sample]:
        return [sample for *_, sample in sorted(self._extremes[1], reverse=True)]

    @property
    def worst(self) -> list[Sample]:
        return [sample for *_, sample in sorted(self._extremes[-1], reverse=True)]


def read_samples(folder: Path, completed: bool, counts: dict[str, int] | None = None) -> Iterator[Sample]:
    """Those that all three logs hold. `counts` gets each log's own number, as a live run's may differ."""
    previous, counts = (0, 0, 0), {} if counts is None else counts
    rows: Iterator[tuple[Any, ...]] = zip_longest(*(read_log(folder, log, completed) for log in SAMPLE_LOGS))
    for line, row in enumerate(rows, start=1):
        records = [record for record in row if record is not None]
        for record in records:
            counts[record.file] = line
            if _identity(record) <= previous:
                raise DamageError(f"{folder / record.file}, line {line}: the record is repeated or out of order")
        previous = _identity(records[0])
        if other := next((record for record in records if _identity(record) != previous), None):
            files = f"{folder / records[0].file} and {folder / other.file}"
            raise DamageError(f"{files} are about different responses at line {line}")
        if len(records) == len(row):
            yield _with_whole_lists(Sample(*row), folder, line)


def _with_whole_lists(sample: Sample, folder: Path, line: int) -> Sample:
    length = sample.trajectory.response_length
    per_token = (
        (sample.trajectory, ("response_tokens", "response_mask", "logprobs")),
        (sample.advantage, ("advantages", "values", "returns")),
    )
    for record, names in per_token:
        for name in names:
            if (values := getattr(record, name)) is not None and len(values) != length:
                place = f"{folder / record.file}, line {line}"
                raise DamageError(f"{place} is corrupt: `{name}` has {len(values)} entries for {length} tokens")
    return sample


def find_samples(folder: Path, completed: bool, wanted: str) -> list[Sample]:
    """`wanted` is ITERATION.GROUP.SAMPLE, or the start of that."""
    parts = wanted.split(".")
    if len(parts) > 3 or not all(part.isascii() and part.isdigit() and len(part) < 12 for part in parts):
        raise InputError(f"`{wanted}` names no trajectory", "write ITERATION[.GROUP[.SAMPLE]], `best` or `worst`")
    start, found = tuple(map(int, parts)), []
    for sample in read_samples(folder, completed):
        if (identity := _identity(sample.trajectory)[: len(start)]) > start:
            break
        if identity == start:
            found.append(sample)
    if not found:
        raise InputError(f"{folder} has no trajectory {wanted}", "iterations count from 1, groups and samples from 0")
    return found


def _identity(record: SampleRecord) -> tuple[int, int, int]:
    return record.iteration, record.group, record.sample
