"""Evaluates a bash script without running anything, to find the trainer commands that it would start."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from verlc.diagnostics import errors_in
from verlc.launch import Assumption, Environment, Reading, Word
from verlc.shell import executor, launches, scripts
from verlc.shell.decisions import Decisions, attempts
from verlc.shell.limits import MAX_STEPS, Budget
from verlc.shell.state import Evaluation, Shell, Stop
from verlc.shell.values import Value
from verlc.shell.variables import Variables
from verlc.source import Source

__all__ = ["read_script"]


class _Outcome(NamedTuple):
    reading: Reading
    trains: bool
    finishes: bool
    steps: int

    def merit(self) -> tuple[bool, bool, int]:
        """Failing training, the evaluation that got furthest has the most to say."""
        return self.trains, self.trains and self.finishes, self.steps


def read_script(source: Source, arguments: Sequence[Word], environment: Environment, directory: str) -> Reading:
    """What `bash SOURCE ARGUMENTS...` would launch from `directory`. Raises InputError past a limit."""
    budget = Budget(source.name)

    def evaluate(decisions: Decisions) -> _Outcome:
        return _evaluate(source, arguments, environment, Evaluation(environment, directory, decisions, budget))

    outcomes = []
    try:
        for outcome in attempts(evaluate):
            outcomes.append(outcome)
            if outcome.trains and outcome.finishes:
                break
            if budget.steps + 2 * outcome.steps > MAX_STEPS:
                note = Assumption("not every branch that hangs on an unknown was tried", None)
                max(outcomes, key=_Outcome.merit).reading.assumptions.append(note)
                break
    except RecursionError:
        # The depth limit leaves room for most callers' stacks, but not for all.
        raise budget.too_deep() from None
    return max(outcomes, key=_Outcome.merit).reading


def _evaluate(source: Source, arguments: Sequence[Word], environment: Environment, evaluation: Evaluation) -> _Outcome:
    shell = Shell(evaluation, Variables(environment.variables), source.name, evaluation.directory, executor.run)
    shell.arguments = [Value(*word) for word in arguments]
    shell.shifted = None if arguments or environment.complete else 0
    reading, spent = evaluation.reading, evaluation.budget.steps
    stop = None
    try:
        scripts.run_source(shell, source)
    except Stop as stopped:
        stop = stopped
    trains = any(map(launches.is_training, reading.launches))
    if stop and stop.diagnostic and not trains and not errors_in(reading.diagnostics):
        reading.diagnostics.append(stop.diagnostic)
    return _Outcome(reading, trains, not (stop and stop.status), evaluation.budget.steps - spent)
