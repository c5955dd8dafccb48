"""Evaluates a bash script without running anything, to find the trainer commands that it would start."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from verlc.diagnostics import errors_in
from verlc.errors import InputError
from verlc.launch import Assumption, Environment, Reading, Word
from verlc.shell import executor, launches, scripts
from verlc.shell.decisions import MAX_ATTEMPTS, Decisions, attempts
from verlc.shell.evaluation import Evaluation
from verlc.shell.limits import MAX_STEPS, Budget
from verlc.shell.state import Shell, Stop
from verlc.shell.syntax import Program
from verlc.shell.values import Value
from verlc.shell.variables import Variables
from verlc.source import Source

__all__ = ["read_script"]


class _Outcome(NamedTuple):
    reading: Reading
    trains: bool
    finishes: bool
    commands: int

    def beats(self, other: _Outcome) -> bool:
        """Where neither trains, the evaluation that got further has more to say."""
        if self.trains or other.trains:
            return self.trains and (self.finishes or not other.trains)
        return self.commands > other.commands and self.reading.diagnostics != other.reading.diagnostics


def read_script(source: Source, arguments: Sequence[Word], environment: Environment, directory: str) -> Reading:
    """What `bash SOURCE ARGUMENTS...` would launch from `directory`. Raises InputError past a limit."""
    budget = Budget(source.name)
    parsed: dict[Source, Program] = {}

    def evaluate(decisions: Decisions) -> _Outcome:
        try:
            return _evaluate(
                source, arguments, environment, Evaluation(environment, directory, decisions, budget, parsed)
            )
        except RecursionError:
            # The depth limit leaves room for most callers' stacks, but not for all.
            raise budget.too_deep() from None

    outcomes = attempts(evaluate)
    best = next(outcomes)
    for _ in range(MAX_ATTEMPTS):
        if budget.steps > MAX_STEPS // 2:
            break
        try:
            if (best.trains and best.finishes) or (outcome := next(outcomes, None)) is None:
                return best.reading
        except InputError:
            # A limit on a side that the script is unlikely to take is no reason to refuse it.
            if best.trains or best.finishes:
                break
            raise
        best = outcome if outcome.beats(best) else best
    if not best.trains:
        best.reading.assumptions.append(Assumption("not every branch that hangs on an unknown was tried", None))
    return best.reading


def _evaluate(source: Source, arguments: Sequence[Word], environment: Environment, evaluation: Evaluation) -> _Outcome:
    shell = Shell(evaluation, Variables(environment.variables), source.name, evaluation.directory, executor.run)
    shell.arguments = [Value(*word) for word in arguments]
    shell.shifted = None if arguments or environment.complete else 0
    reading, finishes = evaluation.reading, True
    try:
        scripts.run_source(shell, source)
        early_exit = evaluation.inner_exit
    except Stop as stop:
        early_exit, finishes = stop.diagnostic, not stop.status
    trains = any(map(launches.is_training, reading.launches))
    if early_exit and not trains and not errors_in(reading.diagnostics):
        reading.diagnostics.append(early_exit)
    return _Outcome(reading, trains, finishes, evaluation.commands)
