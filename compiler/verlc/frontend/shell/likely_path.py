"""Evaluating a script once, and again until a path through it reaches training."""

from verlc.core.diagnostics import errors_in
from verlc.core.errors import InputError
from verlc.core.unknown import Unknowns
from verlc.frontend.launch import Assumption, Environment
from verlc.frontend.shell import executor, launches, unchecked, unset_variables
from verlc.frontend.shell.decisions import Answers, Decisions, Question, reversing
from verlc.frontend.shell.evaluation import Script, ScriptEvaluation
from verlc.frontend.shell.limits import MAX_STEPS, MAX_STEPS_WITHOUT_A_TRAINER, Budget
from verlc.frontend.shell.state import Shell, Stop
from verlc.frontend.shell.values import Value
from verlc.frontend.shell.variables import Variable, Variables

MAX_ATTEMPTS = 64


def find_likely_path(script: Script) -> ScriptEvaluation:
    """Raises InputError past a limit."""
    budget = Budget(script.name)
    best = latest = evaluate(ScriptEvaluation(script, Decisions({}), budget, Unknowns()))
    pending: list[Answers] = []
    seen: set[Question] = set()
    is_promising = False
    for _ in range(MAX_ATTEMPTS):
        is_promising = is_promising or latest.sees_a_trainer()
        limit = MAX_STEPS // 2 if is_promising else MAX_STEPS_WITHOUT_A_TRAINER
        if budget.steps > limit or (best.trains and best.finishes):
            break
        # Each question is reversed once, which keeps the search linear. The last one is what a guard would have asked,
        # so it is always worth another try.
        questions = latest.decisions.open_questions()
        for question in questions:
            if question not in seen or question == questions[-1]:
                pending.append(reversing(latest.decisions.fixed, question, not latest.decisions.answers[question]))
        seen.update(questions)
        if not pending:
            return best
        try:
            latest = evaluate(ScriptEvaluation(script, Decisions(pending.pop()), budget, Unknowns()))
        except InputError:
            # A limit on a path that the script is unlikely to take is no reason to refuse it.
            if best.trains or best.finishes:
                break
            raise
        best = latest if _beats(latest, best) else best
    if best.trains and (answers := best.decisions.with_argument_count()):
        again = evaluate(ScriptEvaluation(script, Decisions(answers), Budget(script.name), Unknowns()))
        return again if again.trains else best
    if not best.trains:
        best.analysis.assumptions.append(Assumption("not every branch that depends on an unknown was tried", None))
    return best


def _beats(one: ScriptEvaluation, other: ScriptEvaluation) -> bool:
    """Where neither trains, the evaluation that got further has more to say."""
    if one.trains or other.trains:
        return one.trains and (one.finishes or not other.trains)
    return one.commands > other.commands and one.analysis.diagnostics != other.analysis.diagnostics


def evaluate(evaluation: ScriptEvaluation) -> ScriptEvaluation:
    """Follow one path, and report its faults. Off the likely path, an exit is no fault."""
    analysis = _run(evaluation).analysis
    if evaluation.scopes or evaluation.spaced_assignments:
        analysis.diagnostics += unset_variables.check(evaluation, _traced(evaluation))
    warnings = unchecked.warnings(evaluation)
    is_explained = evaluation.off_likely_path or evaluation.trains or warnings or errors_in(analysis.diagnostics)
    if evaluation.early_exit and not is_explained:
        analysis.diagnostics.append(evaluation.early_exit)
    analysis.diagnostics += warnings
    return evaluation


def _run(evaluation: ScriptEvaluation) -> ScriptEvaluation:
    name, start, environment, directory, *_ = evaluation.script
    inherited = {variable: Variable(Value(text), "x") for variable, text in environment.variables.items()}
    try:
        start(Shell(evaluation, Variables(inherited), name, directory, executor.run))
    except Stop as stop:
        evaluation.early_exit, evaluation.finishes = stop.diagnostic, not stop.status
    except RecursionError:
        # The depth limit leaves room for most callers' stacks, but not for all.
        raise evaluation.budget.too_deep() from None
    evaluation.trains |= any(map(launches.is_training, evaluation.analysis.launches))
    return evaluation


def _traced(done: ScriptEvaluation) -> ScriptEvaluation:
    """A variable that is known to be unset leaves no trace in a word, so the evaluation is repeated with it unknown."""
    if not (done.script.environment.complete and done.unset_reads and done.scopes):
        return done
    script = done.script._replace(environment=Environment(done.script.environment.variables))
    decisions = Decisions(done.decisions.fixed, done.decisions.values)
    try:
        return _run(ScriptEvaluation(script, decisions, Budget(script.name), Unknowns(), done.off_likely_path))
    except InputError:
        return done
