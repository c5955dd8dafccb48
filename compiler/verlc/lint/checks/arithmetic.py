"""Relations between numbers: batch sizes, parallel sizes, token budgets and ranges."""

import operator
from collections.abc import Sequence
from typing import Any

from verlc.core.diagnostics import Rule
from verlc.lint.checks.engine import run_checks
from verlc.lint.checks.relations import Relation, is_size, remedy
from verlc.lint.errors import OUT_OF_RANGE, BadValueError, mistyped, shown
from verlc.lint.expression import Term, expressions
from verlc.lint.fault_table import RangeCheck, RelationCheck
from verlc.lint.reader import Reader
from verlc.lint.view import View

BATCH_SIZE = Rule(
    "batch-size",
    "error",
    """A batch does not split as upstream requires.

    Upstream splits a step's prompts into mini-batches, and their sequences among the GPUs. It stops when one of
    these divisions leaves a remainder (verl's `verl/utils/config.py`, EasyR1's `verl/trainer/ray_trainer.py`).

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

_BROKEN = {"==": "differs from", ">=": "is less than", ">": "is not above", "<=": "exceeds", "<": "is not below"}
_BOUNDS: dict[str, Any] = {"at_least": operator.ge, "above": operator.gt, "at_most": operator.le, "below": operator.lt}
_SYMBOLS = {"*": "\N{MULTIPLICATION SIGN}", "//": "//", "+": "+"}


def check_relations(view: View) -> None:
    relations: list[Relation] = []

    def record(entry: RelationCheck, reader: Reader) -> None:
        term = expressions(view.config.profile)[entry["must"]]
        relations.append(Relation(entry, term, reader, term.evaluate(reader), view.running))

    run_checks(view, "relations", record)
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


def check_range(entry: RangeCheck, reader: Reader) -> None:
    path = entry["key"]
    if not isinstance(value := reader.read(path), int | float):
        raise mistyped(reader.key(path), value, "a number")
    for name, limit in entry.items():
        if name in _BOUNDS and not _BOUNDS[name](value, limit):
            bound = f"{name.replace('_', ' ')} {limit}"
            complaint = f"is {shown(value)}, but must be {bound} {entry.get('because', '')}".rstrip()
            help = entry.get("help", f"use a value that is {bound}")
            raise BadValueError(OUT_OF_RANGE, reader.key(path), complaint, help)


def _report(broken: Sequence[Relation], relations: Sequence[Relation]) -> None:
    """Show the first of the relations that one mistake breaks."""
    entry, term, reader, _, info = broken[0]
    reader.view.running = info
    for side in term.parts:
        if side.path and not isinstance(value := side.evaluate(reader), int | float):  # Only `==` lets these through.
            if not info.is_late:
                reader.view.reject(mistyped(reader.key(side.path), value, "a number"), reader.context)
            return
    is_division = term.parts[0].operator == "%"
    left, right = term.parts[0].parts if is_division else term.parts
    verdict = "is not a multiple of" if is_division else _BROKEN[term.operator]
    message = f"{entry['says']}: {_with_numbers(left, reader)} {verdict} {_with_numbers(right, reader)}"
    numbers = (key for relation in broken for key, value in relation.reader.seen.items() if is_size(value))
    keys = [*broken[0].adjustable, *numbers]
    help, fix = remedy(broken, relations, [side.evaluate(reader) for side in (left, right)])
    reader.view.report(broken[0].rule, message, keys, reader.context, help, fix)


def _with_numbers(term: Term, reader: Reader) -> str:
    """A side of a relation by its keys and by the user's numbers, such as "`a` + `b` (1 + 2 = 3)"."""
    names, numbers = _written_out(term, reader)
    total = shown(term.evaluate(reader))
    if names == numbers:
        return total.removesuffix(".0")
    return f"{names} ({total})" if numbers == total else f"{names} ({numbers} = {total})"


def _written_out(term: Term, reader: Reader, outer: str = "") -> tuple[str, str]:
    term = _chosen(term, reader)
    if term.operator not in _SYMBOLS:
        number = shown(term.evaluate(reader))
        if not term.path or term.path.startswith("job."):
            return number, number
        if term.path.startswith("hf."):
            return f"the model's `{term.path.removeprefix('hf.')}`", number
        return f"`{reader.view.source_of(reader.key(term.path))}`", number
    left, right = term.parts
    if term.operator != "+" and _is_default_one(right, reader):
        return _written_out(left, reader, outer)
    if term.operator == "*" and _is_default_one(left, reader):
        return _written_out(right, reader, outer)
    symbol = _SYMBOLS[term.operator]
    halves = zip(_written_out(left, reader), _written_out(right, reader, term.operator), strict=True)
    needs_brackets = outer == "//" or (outer == "*" and term.operator != "*")
    names, numbers = (f"({a} {symbol} {b})" if needs_brackets else f"{a} {symbol} {b}" for a, b in halves)
    return names, numbers


def _chosen(term: Term, reader: Reader) -> Term:
    while term.operator == "if":
        test, yes, no = term.parts
        term = yes if test.evaluate(reader) else no
    return term


def _is_default_one(factor: Term, reader: Reader) -> bool:
    """A factor left at a default of 1 would only lengthen the message."""
    factor = _chosen(factor, reader)
    return factor.evaluate(reader) == 1 and not any(reader.view.written_at(reader.key(p)) for p in factor.paths())
