"""Relations between numbers: batch sizes, parallel sizes, token budgets and ranges."""

from __future__ import annotations

from collections.abc import Sequence

from verlc.core.diagnostics import Rule
from verlc.lint import plan
from verlc.lint.expression import Term
from verlc.lint.faults import OUT_OF_RANGE, BadValueError, mistyped, shown
from verlc.lint.reader import Reader
from verlc.lint.relations import Relation, is_size, remedy
from verlc.lint.rules.late import LATE_RULES
from verlc.lint.view import View

BATCH_SIZE = Rule(
    "batch-size",
    "error",
    """A batch does not split as upstream requires.

    Upstream splits a step's prompts into mini-batches, and their sequences among the GPUs. It stops when one of
    these does not come out (verl's `verl/utils/config.py`, EasyR1's `verl/trainer/ray_trainer.py`).

    The step and mini-batch sizes count prompts. Micro-batch sizes count sequences, of which each prompt gives
    `rollout.n`.""",
)
PARALLEL_SIZE = Rule(
    "parallel-size",
    "error",
    """Parallel sizes do not fit each other or the GPUs.

    A model that is split by tensor, pipeline, expert or sequence needs a whole number of groups among the GPUs, and
    some sizes must agree with each other (`verl/utils/config.py`, `verl/workers/config/rollout.py`).""",
)
TOKEN_BUDGET = Rule(
    "token-budget",
    "error",
    """A token limit is below the longest sequence that the config allows.

    A limit on tokens is below the longest sequence that the job allows, which is the prompt limit plus the response
    limit. EasyR1 refuses this when it builds vLLM (`verl/workers/rollout/vllm_rollout_spmd.py`).""",
)

_RULES = {**LATE_RULES, **{rule.code: rule for rule in (BATCH_SIZE, PARALLEL_SIZE, TOKEN_BUDGET)}}
_BROKEN = {"==": "differs from", ">=": "is less than", ">": "is not above", "<=": "exceeds", "<": "is not below"}
_BOUNDS = {">=": "at least", ">": "above", "<=": "at most", "<": "below"}
_SYMBOLS = {"*": "\N{MULTIPLICATION SIGN}", "//": "//", "+": "+"}


def check(view: View) -> None:
    plan.run(view, "ranges", _check_range)
    relations: list[Relation] = []

    def evaluate(entry: plan.Entry, reader: Reader) -> None:
        term = plan.expressions(view.config.profile)[entry["must"]]
        relations.append(Relation(entry, term, reader, term.evaluate(reader), view.claim, _RULES[entry["rule"]]))

    plan.run(view, "relations", evaluate)
    mistakes: list[list[Relation]] = []
    for relation in sorted((each for each in relations if not each.holds), key=lambda each: not each.is_fatal):
        if view.may_be_overridden([*relation.reader.seen, *relation.reader.context]):
            continue
        if same := next((broken for broken in mistakes if relation.follows_from(broken[0])), None):
            same.append(relation)
        else:
            mistakes.append([relation])
    for broken in mistakes:
        _report(broken, relations)


def _check_range(entry: plan.Entry, reader: Reader) -> None:
    """One key against a constant."""
    term = plan.expressions(reader.view.config.profile)[entry["must"]]
    if not term.evaluate(reader):
        ((key, value),) = reader.seen.items()
        bound = f"{_BOUNDS[term.operator]} {term.parts[1].evaluate(reader)}"
        complaint = f"is {shown(value)}, but must be {bound} {entry.get('because', '')}".rstrip()
        raise BadValueError(OUT_OF_RANGE, key, complaint, entry.get("help", f"use a value that is {bound}"))


def _report(broken: Sequence[Relation], relations: Sequence[Relation]) -> None:
    """Show the first of the relations that one mistake breaks."""
    entry, term, reader, _, claim, rule = broken[0]
    reader.view.claim = claim
    for side in term.parts:
        if side.path and not isinstance(value := side.evaluate(reader), int | float):  # Only `==` lets these through.
            if not claim.is_late:
                reader.view.reject(mistyped(reader.key(side.path), value, "a number"), reader.context)
            return
    is_division = term.parts[0].operator == "%"
    left, right = term.parts[0].parts if is_division else term.parts
    verdict = "is not a multiple of" if is_division else _BROKEN[term.operator]
    message = f"{entry['says']}: {_worked(left, reader)} {verdict} {_worked(right, reader)}"
    numbers = (key for relation in broken for key, value in relation.reader.seen.items() if is_size(value))
    keys = [*broken[0].adjustable, *numbers]
    help, fix = remedy(broken, relations, [side.evaluate(reader) for side in (left, right)])
    reader.view.report(rule, message, keys, reader.context, help, fix)


def _worked(term: Term, reader: Reader) -> str:
    """A side of a relation by its keys and by the user's numbers, such as "`a` + `b` (1 + 2 = 3)"."""
    names, numbers = _spelt(term, reader)
    total = shown(term.evaluate(reader))
    if names == numbers:
        return total
    return f"{names} ({total})" if numbers == total else f"{names} ({numbers} = {total})"


def _spelt(term: Term, reader: Reader, outer: str = "") -> tuple[str, str]:
    if term.operator == "if":
        return _spelt(_chosen(term, reader), reader, outer)
    if term.operator not in _SYMBOLS:
        number = shown(term.evaluate(reader))
        return f"`{reader.view.source_of(reader.key(term.path))}`" if term.path else number, number
    left, right = term.parts
    if term.operator != "+" and _is_idle(right, reader):
        return _spelt(left, reader, outer)
    if term.operator == "*" and _is_idle(left, reader):
        return _spelt(right, reader, outer)
    symbol = _SYMBOLS[term.operator]
    halves = zip(_spelt(left, reader), _spelt(right, reader, term.operator), strict=True)
    needs_brackets = outer == "//" or (outer == "*" and term.operator != "*")
    names, numbers = (f"({a} {symbol} {b})" if needs_brackets else f"{a} {symbol} {b}" for a, b in halves)
    return names, numbers


def _chosen(term: Term, reader: Reader) -> Term:
    while term.operator == "if":
        test, yes, no = term.parts
        term = yes if test.evaluate(reader) else no
    return term


def _is_idle(factor: Term, reader: Reader) -> bool:
    """A factor left at a default of 1 would only lengthen the message."""
    factor = _chosen(factor, reader)
    return factor.evaluate(reader) == 1 and not any(reader.view.written_at(reader.key(p)) for p in factor.paths())
