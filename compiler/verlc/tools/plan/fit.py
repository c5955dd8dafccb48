"""Searching placement for a job that fits its GPUs, lints clean, and learns the same."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from verlc.core.diagnostics import Diagnostic
from verlc.core.errors import VerlcError
from verlc.tools.plan.estimate import memory_of
from verlc.tools.plan.gpus import Gpu
from verlc.tools.plan.memory import Shapes
from verlc.tools.plan.moves import Move, moves_of
from verlc.tools.plan.subject import Subject
from verlc.tools.plan.upstream_memory import PHASES, passes_of
from verlc.tools.plan.variants import Changes, changed

_MOST_MOVES = 200


class Fit(NamedTuple):
    subject: Subject
    """With `changes`: the job that fits, or else the nearest that was found."""
    changes: dict[str, Any]
    reasons: dict[str, str]
    obstacle: str | None
    """None if the job fits and lints clean."""
    left_alone: list[str]


@dataclass(frozen=True)
class _Trial:
    subject: Subject
    changes: dict[str, Any]
    excess: float

    @cached_property
    def faults(self) -> dict[tuple[str, tuple[str, ...]], Diagnostic]:
        found = self.subject.job.diagnostics if self.subject.job else []
        return {(each.code, each.keys): each for each in found if each.severity != "info"}

    @property
    def errors(self) -> list[Diagnostic]:
        return [found for found in self.faults.values() if found.severity == "error"]

    def errors_about(self, option: Changes) -> int:
        return sum(not option.keys().isdisjoint(found.keys) for found in self.errors)


class _Search:
    def __init__(self, subject: Subject, shapes: Shapes, gpu: Gpu) -> None:
        self._subject, self._shapes, self._gpu = subject, shapes, gpu
        self._trials: dict[frozenset[tuple[str, Any]], _Trial | None] = {}
        self.reasons: dict[str, str] = {}
        layout = subject.layout
        # A size that the job leaves unset is no part of what it learns yet.
        sized = [name for name in passes_of(subject) if subject.upstream_pieces(name)]
        self.fixed = {name: why for name in sized if layout and (why := layout.why_fixed(name, subject.values))}
        self.start = self._measured(subject, {})

    def _measured(self, subject: Subject, changes: dict[str, Any]) -> _Trial:
        memory = memory_of(subject, self._shapes, self._gpu)
        return _Trial(subject, changes, math.inf if isinstance(memory, str) else memory.excess(self._gpu))

    def _tried(self, changes: dict[str, Any]) -> _Trial | None:
        """None if the changes make no job, or one that learns something else."""
        if (identity := frozenset(changes.items())) not in self._trials:
            try:
                other = changed(self._subject, changes)
                self._trials[identity] = self._measured(other, changes) if self._learns_the_same(other) else None
            except VerlcError:
                self._trials[identity] = None
        return self._trials[identity]

    def _learns_the_same(self, other: Subject) -> bool:
        one, two = (each.recipe.model_dump(exclude={"placement"}) for each in (self._subject, other))
        cuts = ((self._subject.upstream_pieces(name), other.upstream_pieces(name)) for name in self.fixed)
        return one == two and all(before == after for before, after in cuts)

    def _moves(self, trial: _Trial) -> list[Move]:
        return moves_of(trial.subject, self._shapes.actor, frozenset(self.fixed))

    def advance(self, now: _Trial) -> _Trial | None:
        """The mildest change that mends one of lint's errors, or else the mildest that brings the job nearer."""
        options = [(option, move.reason) for move in self._moves(now) for option in move.options]
        for must_mend in (True, False):
            for option, reason in options:
                if must_mend and not now.errors_about(option):
                    continue
                trial = self._tried({**now.changes, **option})
                if trial and (_mends(now, trial, option) if must_mend else _is_nearer(now, trial)):
                    self.reasons |= dict.fromkeys(option, reason)
                    return trial
        return None

    def eased(self, now: _Trial) -> _Trial:
        """A later change can make an earlier one needless, or let it be milder."""

        def holds(trial: _Trial | None) -> bool:
            return trial is not None and trial.excess <= now.excess and trial.faults.keys() <= now.faults.keys()

        for key in reversed(list(now.changes)):
            trial = self._tried({other: value for other, value in now.changes.items() if other != key})
            now = trial if trial and holds(trial) else now
        for move in self._moves(self.start):
            taken = (option for option in move.options if option.keys() <= now.changes.keys())
            now = next(filter(holds, (self._tried({**now.changes, **option}) for option in taken)), None) or now
        return now


def _mends(now: _Trial, trial: _Trial, option: Changes) -> bool:
    """One error can hide others, so a new one counts against a change only if it names the changed keys."""
    new = (trial.faults[fault] for fault in trial.faults.keys() - now.faults.keys())
    is_clean = all(found.severity == "error" and option.keys().isdisjoint(found.keys) for found in new)
    return is_clean and trial.errors_about(option) < now.errors_about(option)


def _is_nearer(now: _Trial, trial: _Trial) -> bool:
    return trial.excess < now.excess and trial.faults.keys() <= now.faults.keys()


def fit(subject: Subject, shapes: Shapes, gpu: Gpu) -> Fit:
    search = _Search(subject, shapes, gpu)
    now = search.start
    for _ in range(_MOST_MOVES):
        if not (now.excess or now.errors) or not (step := search.advance(now)):
            break
        now = step
    now = search.eased(now)
    obstacle = None
    if isinstance(memory := memory_of(now.subject, shapes, gpu), str):
        obstacle = memory
    elif now.excess:
        obstacle = "no placement that was tried fits; use more or larger GPUs"
    elif now.errors:
        obstacle = f"upstream would still stop on this job: {now.errors[0].message}"
    left_alone = [f"the micro-batches of the {PHASES[name]}, since {why}" for name, why in search.fixed.items()]
    return Fit(now.subject, now.changes, {key: search.reasons[key] for key in now.changes}, obstacle, left_alone)
