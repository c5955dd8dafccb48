"""Relations between numbers: batch sizes, parallel sizes, token budgets and ranges."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from verlc.diagnostics import Rule
from verlc.lint import plan
from verlc.lint.expression import Term
from verlc.lint.faults import OUT_OF_RANGE, BadValueError, UndecidableError, either, mistyped, shown
from verlc.lint.reader import Reader
from verlc.lint.view import View

BATCH_SIZE = Rule("batch-size", "error", "A batch does not split as upstream requires.")
PARALLEL_SIZE = Rule("parallel-size", "error", "Parallel sizes do not fit each other or the GPUs.")
TOKEN_BUDGET = Rule("token-budget", "error", "A token limit is below the longest sequence that the config allows.")

_RULES = {rule.code: rule for rule in (BATCH_SIZE, PARALLEL_SIZE, TOKEN_BUDGET)}
_BROKEN = {"==": "differs from", ">=": "is less than", ">": "is not above", "<=": "exceeds", "<": "is not below"}
_BOUNDS = {">=": "at least", ">": "above", "<=": "at most", "<": "below"}
_SYMBOLS = {"*": "\N{MULTIPLICATION SIGN}", "//": "//", "+": "+"}
_SEARCH_WIDTH = 256


class _Relation(NamedTuple):
    entry: plan.Entry
    term: Term
    reader: Reader
    holds: bool
    cites: str

    @property
    def sources(self) -> set[str]:
        return set(map(self.reader.view.source_of, self.reader.seen))

    @property
    def adjustable(self) -> list[str]:
        return [self.reader.key(plan.full_path(path, self.reader)) for path in self.entry["adjust"]]

    @property
    def suspect(self) -> str | None:
        view = self.reader.view
        return next((view.source_of(key) for key in self.adjustable if view.written_at(key)), None)

    def follows_from(self, earlier: _Relation) -> bool:
        """Whether both come of one mistake."""
        return earlier.sources <= self.sources or (self.suspect is not None and self.suspect == earlier.suspect)


def check(view: View) -> None:
    plan.run(view, "ranges", _check_range)
    relations: list[_Relation] = []

    def evaluate(entry: plan.Entry, reader: Reader) -> None:
        term = plan.expressions(view.config.profile)[entry["must"]]
        relations.append(_Relation(entry, term, reader, term.evaluate(reader), view.source))

    plan.run(view, "relations", evaluate)
    mistakes: list[list[_Relation]] = []
    for relation in relations:
        if relation.holds or view.may_be_overridden([*relation.reader.seen, *relation.reader.context]):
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


def _report(broken: Sequence[_Relation], relations: Sequence[_Relation]) -> None:
    """Show the first of the relations that one mistake breaks."""
    entry, term, reader, _, cites = broken[0]
    reader.view.source = cites
    for key, value in reader.seen.items():
        if not isinstance(value, int | float):  # Only `==` lets these through.
            reader.view.reject(mistyped(key, value, "a number"), reader.context)
            return
    is_division = term.parts[0].operator == "%"
    left, right = term.parts[0].parts if is_division else term.parts
    verdict = "is not a multiple of" if is_division else _BROKEN[term.operator]
    message = f"{entry['says']}: {_worked(left, reader)} {verdict} {_worked(right, reader)}"
    keys = [*broken[0].adjustable, *(key for relation in broken for key in relation.reader.seen)]
    sides = [side.evaluate(reader) for side in (left, right)]
    # Values that mend only the relation shown are a last resort, since the next run would fail on another.
    help = _remedy(broken, relations, sides) or _remedy(broken[:1], (), sides) or "choose these sizes together"
    reader.view.report(_RULES[entry["rule"]], message, keys, reader.context, help)


def _remedy(broken: Sequence[_Relation], relations: Sequence[_Relation], sides: Sequence[Any]) -> str | None:
    reader, changes = broken[0].reader, []
    for key in broken[0].adjustable:
        source = reader.view.source_of(key)
        required = [*broken, *(relation for relation in relations if source in relation.sources)]
        if values := _nearest(source, reader.seen[key], required, sides):
            changes.append(f"`{source}` to {either(map(str, values))}")
    return f"set {', or '.join(changes)}" if changes else None


def _worked(term: Term, reader: Reader) -> str:
    """A side of a relation by its keys and by the user's numbers, such as "`a` + `b` (1 + 2 = 3)"."""
    names, numbers = _spelt(term, reader)
    total = shown(term.evaluate(reader))
    if names == numbers:
        return total
    return f"{names} ({total})" if numbers == total else f"{names} ({numbers} = {total})"


def _spelt(term: Term, reader: Reader, outer: str = "") -> tuple[str, str]:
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


def _is_idle(factor: Term, reader: Reader) -> bool:
    """A factor left at a default of 1 would only lengthen the message."""
    return factor.evaluate(reader) == 1 and not any(reader.view.written_at(reader.key(p)) for p in factor.paths())


def _nearest(source: str, current: float, required: Sequence[_Relation], sides: Sequence[Any]) -> list[int]:
    """The closest values below and above the current one for which all the relations hold."""
    if not all(abs(number) < math.inf for number in (current, *sides)):
        return []
    candidates = _candidates(int(current), *map(int, sides))
    below = (value for value in reversed(candidates) if value < current)
    above = (value for value in candidates if value > current)
    found = (next((value for value in side if _works(source, value, required)), 0) for side in (below, above))
    return [value for value in found if value]


def _candidates(current: int, left: int, right: int) -> list[int]:
    """The neighbours, and for sizes too far off to search, the values that close the gap between the sides."""
    gap = abs(left - right)
    multiples = [(current // right + step) * right for step in range(-8, 9)] if right else []
    scaled = [current * left // right, current * right // left] if left and right else []
    powers = [1 << exponent for exponent in range(21)]
    neighbours = range(current - _SEARCH_WIDTH, current + _SEARCH_WIDTH + 1)
    found = {left, right, current - gap, current + gap, *multiples, *scaled, *powers, *neighbours}
    return sorted(value for value in found if value > 0)


def _works(source: str, value: int, relations: Iterable[_Relation]) -> bool:
    for relation in relations:
        reader = Reader(relation.reader.view, relation.reader.node)
        reader.trial = {source: value}
        try:
            if not relation.term.evaluate(reader):
                return False
        except (BadValueError, UndecidableError):
            return False
    return True
