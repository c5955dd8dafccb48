"""Evaluating a script once, and again until a path through it reaches training."""

from collections.abc import Callable
from typing import NamedTuple

from verlc.core.diagnostics import errors_in
from verlc.core.errors import InputError
from verlc.core.source import Source
from verlc.core.unknown import Unknowns
from verlc.frontend.launch import Analysis, Assumption, Environment
from verlc.frontend.shell import executor, launches, unchecked, unset_variables
from verlc.frontend.shell.decisions import MAX_ATTEMPTS, Decisions, attempts
from verlc.frontend.shell.evaluation import ScriptEvaluation
from verlc.frontend.shell.limits import MAX_STEPS, Budget
from verlc.frontend.shell.state import Shell, Stop
from verlc.frontend.shell.syntax import ParsedScript
from verlc.frontend.shell.variables import Variables


class Script(NamedTuple):
    """What stays the same from one evaluation to the next."""

    name: str
    start: Callable[[Shell], object]
    environment: Environment
    directory: str
    parsed: dict[Source, ParsedScript]


class PathResult(NamedTuple):
    analysis: Analysis
    decisions: Decisions
    trains: bool
    finishes: bool
    commands: int

    def beats(self, other: "PathResult") -> bool:
        """Where neither trains, the evaluation that got further has more to say."""
        if self.trains or other.trains:
            return self.trains and (self.finishes or not other.trains)
        return self.commands > other.commands and self.analysis.diagnostics != other.analysis.diagnostics


def evaluate(
    script: Script, decisions: Decisions, budget: Budget, unknowns: Unknowns, *, off_likely_path: bool = False
) -> PathResult:
    """Follow one path. Off the likely path, an exit is no fault."""
    evaluation, stop = _run(script, decisions, budget, unknowns, off_likely_path)
    analysis = evaluation.analysis
    early_exit, finishes = (stop.diagnostic, not stop.status) if stop else (evaluation.inner_exit, True)
    trains = evaluation.has_unread_launch or any(map(launches.is_training, analysis.launches))
    if evaluation.scopes or evaluation.spaced_assignments:
        analysis.diagnostics += unset_variables.check(evaluation, _traced(script, evaluation), trains=trains)
    warnings = unchecked.warnings(evaluation, trains=trains)
    if early_exit and not (off_likely_path or trains or warnings or errors_in(analysis.diagnostics)):
        analysis.diagnostics.append(early_exit)
    analysis.diagnostics += warnings
    return PathResult(analysis, decisions, trains, finishes, evaluation.commands)


def _run(
    script: Script, decisions: Decisions, budget: Budget, unknowns: Unknowns, off_likely_path: bool
) -> tuple[ScriptEvaluation, Stop | None]:
    analysis = Analysis(unknowns=unknowns)
    evaluation = ScriptEvaluation(
        analysis, script.environment, script.directory, decisions, budget, script.parsed, off_likely_path
    )
    shell = Shell(evaluation, Variables(script.environment.variables), script.name, script.directory, executor.run)
    try:
        script.start(shell)
    except Stop as stop:
        return evaluation, stop
    except RecursionError:
        # The depth limit leaves room for most callers' stacks, but not for all.
        raise budget.too_deep() from None
    return evaluation, None


def _traced(script: Script, done: ScriptEvaluation) -> ScriptEvaluation:
    """A variable that is known to be unset leaves no trace in a word, so the evaluation is repeated with it unknown."""
    if not (script.environment.complete and done.unset_reads and done.scopes):
        return done
    script = script._replace(environment=Environment(script.environment.variables))
    decisions = Decisions(done.decisions.fixed, done.decisions.values)
    try:
        return _run(script, decisions, Budget(script.name), Unknowns(), done.off_likely_path)[0]
    except InputError:
        return done


def find_likely_path(script: Script) -> PathResult:
    """Raises InputError past a limit."""
    budget = Budget(script.name)
    results = attempts(lambda decisions: evaluate(script, decisions, budget, Unknowns()))
    best = next(results)
    for _ in range(MAX_ATTEMPTS):
        if budget.steps > MAX_STEPS // 2:
            break
        try:
            if (best.trains and best.finishes) or (another := next(results, None)) is None:
                return best
        except InputError:
            # A limit on a path that the script is unlikely to take is no reason to refuse it.
            if best.trains or best.finishes:
                break
            raise
        best = another if another.beats(best) else best
    if not best.trains:
        best.analysis.assumptions.append(Assumption("not every branch that depends on an unknown was tried", None))
    return best
