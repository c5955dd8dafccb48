"""A relation between a job's numbers, and the search for the nearest values that fix a broken one."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from verlc.core.diagnostics import Fix, Rule
from verlc.lint.errors import BadValueError, UndecidableError, either
from verlc.lint.expression import Term, full_path
from verlc.lint.fault_table import RelationCheck
from verlc.lint.reader import Reader, TrialReader
from verlc.lint.registry import rule_named
from verlc.lint.view import CheckInfo

_SEARCH_WIDTH = 256
_GPU_COUNTS = ("trainer.n_gpus_per_node", "trainer.nnodes")
_BATCH_RULES = {"batch-size", "uneven-batch"}


class Relation(NamedTuple):
    entry: RelationCheck
    term: Term
    reader: Reader
    holds: bool
    info: CheckInfo

    @property
    def rule(self) -> Rule:
        return rule_named(self.entry["rule"])

    @property
    def is_fatal(self) -> bool:
        return self.info.is_fatal(self.rule)

    @property
    def sources(self) -> set[str]:
        """The keys of its numbers. It may read others, to choose among them."""
        return {self.reader.view.source_of(key) for key, value in self.reader.seen.items() if is_size(value)}

    @property
    def adjustable(self) -> list[str]:
        keys = [self.reader.key(full_path(path, self.reader)) for path in self.entry["adjust"]]
        return [key for key in keys if is_size(self.reader.seen.get(key))]

    @property
    def suspect(self) -> str | None:
        view = self.reader.view
        return next((view.source_of(key) for key in self.adjustable if view.written_at(key)), None)

    def follows_from(self, earlier: "Relation") -> bool:
        """Whether both come from one mistake."""
        if earlier.sources <= self.sources or (self.suspect is not None and self.suspect == earlier.suspect):
            return True
        if not (self.info.is_late and {self.rule.code, earlier.rule.code} <= _BATCH_RULES):
            return False
        if any(self.reader.view.source_of(key) == earlier.suspect for key in self.adjustable):
            return True
        # A number of GPUs that is no power of two tends to break every batch.
        counts = [self.reader.seen[key] for key in _GPU_COUNTS if key in self.sources & earlier.sources]
        return any(isinstance(count, int) and count.bit_count() > 1 for count in counts)


def is_size(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def remedy(broken: Sequence[Relation], relations: Sequence[Relation], sides: Sequence[Any]) -> tuple[str, Fix | None]:
    """`broken` come from one mistake, and `sides` are the two numbers of the first."""
    fatal = [[each for each in group if each.is_fatal or each is broken[0]] for group in (broken, relations)]
    changes = _changes(broken, relations, sides) or _changes(fatal[0], fatal[1], sides)
    first = next(map(broken[0].reader.view.source_of, broken[0].adjustable), "")
    fix = Fix("set", first, str(changes[first][0])) if first in changes else None
    options = [] if fix else _pair(broken, relations, sides)
    # Values that fix only the relation shown are a last resort, since the next run would fail on another.
    changes = changes if changes or options else _changes(broken[:1], (), sides)
    options += [f"`{key}` to {either(map(str, values))}" for key, values in changes.items()]
    return f"set {', or '.join(options)}" if options else "choose these sizes together", fix


def _changes(broken: Sequence[Relation], relations: Sequence[Relation], sides: Sequence[Any]) -> dict[str, list[int]]:
    """The keys that can each fix the broken relations alone without breaking others, with their nearest values."""
    reader, changes = broken[0].reader, {}
    for key in broken[0].adjustable:
        source = reader.view.source_of(key)
        required = [*broken, *(relation for relation in relations if source in relation.sources)]
        if values := _nearest(source, reader.seen[key], required, sides, {}):
            changes[source] = values
    return changes


def _pair(broken: Sequence[Relation], relations: Sequence[Relation], sides: Sequence[Any]) -> list[str]:
    """Two sizes to change together, for a user who cannot change the GPUs."""
    view = broken[0].reader.view
    sizes = {view.source_of(key): each.reader.seen[key] for each in broken for key in each.adjustable[:1]}
    if len(sizes) < 2:
        return []
    first, second, *_ = sizes
    separate = [each for each in relations if second in each.sources and first not in each.sources]
    together = [*broken, *(each for each in relations if first in each.sources)]
    for value in _nearest(second, sizes[second], separate, sides, {}):
        if values := _nearest(first, sizes[first], together, sides, {second: value}):
            return [f"`{second}={value}` with `{first}={min(values, key=lambda each: abs(each - sizes[first]))}`"]
    return []


def _nearest(
    source: str, current: float, required: Sequence[Relation], sides: Sequence[Any], fixed: Mapping[str, int]
) -> list[int]:
    """The closest values below and above the current one for which all the relations hold."""
    if not all(abs(number) < math.inf for number in (current, *sides)):
        return []
    if any(not each.holds and each.sources.isdisjoint([source, *fixed]) for each in required):
        return []
    candidates = _candidates(int(current), *map(int, sides))
    below = (value for value in reversed(candidates) if value < current)
    above = (value for value in candidates if value > current)
    trials = [(relation.term, TrialReader(relation.reader)) for relation in required]
    found = (next((x for x in side if _works({**fixed, source: x}, trials)), 0) for side in (below, above))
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


def _works(values: dict[str, int], trials: list[tuple[Term, TrialReader]]) -> bool:
    for at, (term, trial) in enumerate(trials):
        trial.values = values
        try:
            holds = term.evaluate(trial)
        except (BadValueError, UndecidableError):
            holds = False
        if not holds:
            # The relation that refused this value is the likeliest to refuse the next.
            trials.insert(0, trials.pop(at))
            return False
    return True
