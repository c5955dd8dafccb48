"""Evaluating a script once, and again until a path through it reaches training."""

from collections.abc import Callable
from typing import NamedTuple

from verlc.core.diagnostics import errors_in
from verlc.core.errors import InputError
from verlc.core.source import Source
from verlc.core.unknown import Unknowns
from verlc.frontend.launch import Assumption, Environment, Reading
from verlc.frontend.shell import executor, gaps, launches
from verlc.frontend.shell.decisions import MAX_ATTEMPTS, Decisions, attempts
from verlc.frontend.shell.evaluation import Evaluation
from verlc.frontend.shell.limits import MAX_STEPS, Budget
from verlc.frontend.shell.state import Shell, Stop
from verlc.frontend.shell.syntax import Program
from verlc.frontend.shell.variables import Variables


class Script(NamedTuple):
    """What stays the same from one pass to the next."""

    name: str
    start: Callable[[Shell], object]
    environment: Environment
    directory: str
    parsed: dict[Source, Program]


class Pass(NamedTuple):
    reading: Reading
    decisions: Decisions
    trains: bool
    finishes: bool
    commands: int

    def beats(self, other: "Pass") -> bool:
        """Where neither trains, the evaluation that got further has more to say."""
        if self.trains or other.trains:
            return self.trains and (self.finishes or not other.trains)
        return self.commands > other.commands and self.reading.diagnostics != other.reading.diagnostics


def evaluate(script: Script, decisions: Decisions, budget: Budget, unknowns: Unknowns, *, aside: bool = False) -> Pass:
    """One pass. One that is `aside` from the likely path may exit without being at fault."""
    evaluation, stop = _run(script, decisions, budget, unknowns, aside)
    reading = evaluation.reading
    early_exit, finishes = (stop.diagnostic, not stop.status) if stop else (evaluation.inner_exit, True)
    trains = evaluation.trains_unseen or any(map(launches.is_training, reading.launches))
    if evaluation.scopes or evaluation.misspaced:
        from verlc.frontend.shell import unset_variables as slips

        reading.diagnostics += slips.check(evaluation, _traced(script, evaluation), trains=trains)
    unchecked = gaps.warnings(evaluation, trains=trains)
    if early_exit and not (aside or trains or unchecked or errors_in(reading.diagnostics)):
        reading.diagnostics.append(early_exit)
    reading.diagnostics += unchecked
    return Pass(reading, decisions, trains, finishes, evaluation.commands)


def _run(
    script: Script, decisions: Decisions, budget: Budget, unknowns: Unknowns, aside: bool
) -> tuple[Evaluation, Stop | None]:
    reading = Reading(unknowns=unknowns)
    evaluation = Evaluation(reading, script.environment, script.directory, decisions, budget, script.parsed, aside)
    shell = Shell(evaluation, Variables(script.environment.variables), script.name, script.directory, executor.run)
    try:
        script.start(shell)
    except Stop as stop:
        return evaluation, stop
    except RecursionError:
        # The depth limit leaves room for most callers' stacks, but not for all.
        raise budget.too_deep() from None
    return evaluation, None


def _traced(script: Script, done: Evaluation) -> Evaluation:
    """A variable that is known to be unset leaves no trace in a word, so the pass is repeated with it unknown."""
    if not (script.environment.complete and done.unset_reads and done.scopes):
        return done
    script = script._replace(environment=Environment(script.environment.variables))
    decisions = Decisions(done.decisions.fixed, done.decisions.values)
    try:
        return _run(script, decisions, Budget(script.name), Unknowns(), done.aside)[0]
    except InputError:
        return done


def likely_pass(script: Script) -> Pass:
    """Raises InputError past a limit."""
    budget = Budget(script.name)
    passes = attempts(lambda decisions: evaluate(script, decisions, budget, Unknowns()))
    best = next(passes)
    for _ in range(MAX_ATTEMPTS):
        if budget.steps > MAX_STEPS // 2:
            break
        try:
            if (best.trains and best.finishes) or (another := next(passes, None)) is None:
                return best
        except InputError:
            # A limit on a side that the script is unlikely to take is no reason to refuse it.
            if best.trains or best.finishes:
                break
            raise
        best = another if another.beats(best) else best
    if not best.trains:
        best.reading.assumptions.append(Assumption("not every branch that hangs on an unknown was tried", None))
    return best
