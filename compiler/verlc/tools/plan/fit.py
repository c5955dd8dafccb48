"""Searching placement for a job that fits its GPUs, lints clean, and learns the same."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from verlc.assets.model_shape import Shapes
from verlc.core.diagnostics import Diagnostic
from verlc.core.errors import VerlcError
from verlc.tools.plan.adjustments import Adjustment, adjustments_of
from verlc.tools.plan.changes import Changes, changed, word_for
from verlc.tools.plan.estimate import memory_of
from verlc.tools.plan.gpus import Gpu
from verlc.tools.plan.models import PHASES
from verlc.tools.plan.planned_job import PlannedJob
from verlc.tools.plan.result import FitResult

_MOST_STEPS = 200


@dataclass(frozen=True)
class _Candidate:
    job: PlannedJob
    changes: dict[str, Any]
    excess: float

    @cached_property
    def faults(self) -> dict[tuple[str, tuple[str, ...]], Diagnostic]:
        found = self.job.upstream.diagnostics if self.job.upstream else []
        return {(fault.code, fault.keys): fault for fault in found if fault.severity != "info"}

    @property
    def errors(self) -> list[Diagnostic]:
        return [found for found in self.faults.values() if found.severity == "error"]

    def errors_about(self, option: Changes) -> int:
        return sum(not option.keys().isdisjoint(found.keys) for found in self.errors)


class _FitSearch:
    def __init__(self, job: PlannedJob, shapes: Shapes, gpu: Gpu) -> None:
        self._job, self._shapes, self._gpu = job, shapes, gpu
        self._candidates: dict[frozenset[tuple[str, Any]], _Candidate | None] = {}
        self.reasons: dict[str, str] = {}
        self.fixed = job.learned_passes
        self.start = self._estimated(job, {})

    def _estimated(self, job: PlannedJob, changes: dict[str, Any]) -> _Candidate:
        memory = memory_of(job, self._shapes, self._gpu)
        return _Candidate(job, changes, math.inf if isinstance(memory, str) else memory.excess(self._gpu))

    def _tried(self, changes: dict[str, Any]) -> _Candidate | None:
        """None if the changed job is invalid, or learns something else."""
        if (identity := frozenset(changes.items())) not in self._candidates:
            try:
                other = changed(self._job, changes)
                self._candidates[identity] = self._estimated(other, changes) if self._learns_the_same(other) else None
            except VerlcError:
                self._candidates[identity] = None
        return self._candidates[identity]

    def _learns_the_same(self, other: PlannedJob) -> bool:
        one, two = (version.recipe.model_dump(exclude={"placement"}) for version in (self._job, other))
        sizes = ((self._job.micro_batches(name), other.micro_batches(name)) for name in self.fixed)
        return one == two and all(before == after for before, after in sizes)

    def _adjustments(self, candidate: _Candidate) -> list[Adjustment]:
        return adjustments_of(candidate.job, self._shapes.actor, frozenset(self.fixed))

    def advance(self, now: _Candidate) -> _Candidate | None:
        """The first change that fixes one of lint's errors, or else the first that lowers the excess memory."""
        options = [(option, reason) for alternatives, reason in self._adjustments(now) for option in alternatives]
        for must_fix in (True, False):
            for option, reason in options:
                if must_fix and not now.errors_about(option):
                    continue
                candidate = self._tried({**now.changes, **option})
                if candidate and (_fixes_an_error(now, candidate, option) if must_fix else _is_nearer(now, candidate)):
                    self.reasons |= dict.fromkeys(option, reason)
                    return candidate
        return None

    def simplified(self, now: _Candidate) -> _Candidate:
        """A later change can make an earlier one needless, or let it be smaller."""

        def holds(other: _Candidate | None) -> bool:
            return other is not None and other.excess <= now.excess and other.faults.keys() <= now.faults.keys()

        for key in reversed(list(now.changes)):
            candidate = self._tried({other: value for other, value in now.changes.items() if other != key})
            now = candidate if candidate and holds(candidate) else now
        for adjustment in self._adjustments(self.start):
            taken = (option for option in adjustment.options if option.keys() <= now.changes.keys())
            now = next(filter(holds, (self._tried({**now.changes, **option}) for option in taken)), None) or now
        return now


def _fixes_an_error(now: _Candidate, candidate: _Candidate, option: Changes) -> bool:
    """One error can hide others, so a new one counts against a change only if it names the changed keys."""
    new = (candidate.faults[fault] for fault in candidate.faults.keys() - now.faults.keys())
    is_clean = all(found.severity == "error" and option.keys().isdisjoint(found.keys) for found in new)
    return is_clean and candidate.errors_about(option) < now.errors_about(option)


def _is_nearer(now: _Candidate, candidate: _Candidate) -> bool:
    return candidate.excess < now.excess and candidate.faults.keys() <= now.faults.keys()


def fit(job: PlannedJob, shapes: Shapes | str, gpu: Gpu, earlier: dict[str, str]) -> tuple[PlannedJob, FitResult]:
    """The job that fits, or else the nearest that was found.

    `shapes` may instead say why they are unknown. `earlier` has the overrides that `job` already has, with reasons.
    """
    if isinstance(shapes, str):
        return job, FitResult(False, [], {}, [], shapes)
    search = _FitSearch(job, shapes, gpu)
    now = search.start
    for _ in range(_MOST_STEPS):
        if not (now.excess or now.errors) or not (step := search.advance(now)):
            break
        now = step
    now = search.simplified(now)
    obstacle = None
    if isinstance(memory := memory_of(now.job, shapes, gpu), str):
        obstacle = memory
    elif now.excess:
        obstacle = "no placement that was tried fits; use more or larger GPUs"
    elif now.errors:
        obstacle = f"upstream would still stop on this job: {now.errors[0].message}"
    left_alone = [f"the micro-batches of the {PHASES[name]}, since {why}" for name, why in search.fixed.items()]
    reasons = earlier | {word_for(job, key, value): search.reasons[key] for key, value in now.changes.items()}
    return now.job, FitResult(not obstacle, list(reasons), reasons, left_alone, obstacle)
