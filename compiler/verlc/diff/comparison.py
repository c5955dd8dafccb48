"""The differences between two sides, with what is learned apart from the rest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from verlc.diff.cluster import cluster_keys
from verlc.diff.meaning import is_under
from verlc.diff.sides import LABELS, Side
from verlc.recipe.fields import recipe_fields
from verlc.recipe.problems import is_open
from verlc.unknown import PLACEHOLDER

SURROUNDINGS = ("name", "validation", "logging", "checkpoints")
_BEYOND_THE_RECIPE = ("approximate", "unsupported")
_PLACEMENT = ("lowered", "distributed-only")


class Difference(NamedTuple):
    key: str
    """A recipe's key, a field of `Cluster`, or an upstream key for what neither holds."""
    a: Any
    b: Any
    """None where the job has no such setting, or it has no effect there."""
    upstream: tuple[list[str], list[str]] = ([], [])
    """The keys that each job sets for it."""


@dataclass(frozen=True)
class Comparison:
    learned: list[Difference]
    surroundings: list[Difference]
    """Validation, logging and checkpoints."""
    placement: list[Difference]
    notes: list[str]
    """What the comparison cannot vouch for."""


def differing(a: Mapping[str, Any], b: Mapping[str, Any]) -> list[str]:
    """The keys in which two meanings differ, in a recipe's order."""
    return [key for key in recipe_fields() if a.get(key) != b.get(key)]


def is_learned(key: str) -> bool:
    return not is_under(key, *SURROUNDINGS, "placement")


def compare(a: Side, b: Side) -> Comparison:
    left, right = ({key: _restored(value, side) for key, value in side.meaning.items()} for side in (a, b))
    if a.system != b.system:
        # Only the runtime reads these, and `Cluster` has what upstream shares with it.
        # Upstream cannot tell checkpointing that is asked for from its default, so only turning it off counts.
        left, right = (
            {
                key: value
                for key, value in each.items()
                if not is_under(key, "placement") or (key.endswith("checkpointing") and value is False)
            }
            for each in (left, right)
        )
    elif a.config and b.config:
        for meaning, side, config in ((left, a, a.config), (right, b, b.config)):
            meaning |= {key: _restored(config.get(own), side) for key, own in LABELS.items()}
    found = [
        Difference(key, left.get(key), right.get(key), (_keys_for(a, key), _keys_for(b, key)))
        for key in differing(left, right)
    ]
    learned = [each for each in found if is_learned(each.key)]
    shown = {key for each in found for keys in each.upstream for key in keys}
    # Across systems an approximation has no twin to be held against, and goes into the notes.
    kinds = _BEYOND_THE_RECIPE if a.system == b.system else ("unsupported",)
    beyond = [each for each in _upstream_differences(a, b, kinds) if each.key not in shown]
    placement = [each for each in found if is_under(each.key, "placement")]
    shown |= {each.key for each in beyond}
    if a.config or b.config:
        placement += [each for each in _placement(a, b) if each.key not in shown]
    surroundings = [each for each in found if is_under(each.key, *SURROUNDINGS)]
    # Where only one side's loss depends on its micro-batches, the notes say so.
    cuts = [
        Difference(f"{name} micro-batch", size, b.cuts[name])
        for name, size in a.cuts.items()
        if b.cuts.get(name, size) != size
    ]
    return Comparison([*learned, *beyond, *cuts], surroundings, placement, list(_notes(a, b)))


def _restored(value: Any, side: Side) -> Any:
    """Two unknowns are the same if their shell expressions are."""
    if isinstance(value, dict):
        return {name: _restored(item, side) for name, item in value.items()}
    if isinstance(value, list):
        return [_restored(item, side) for item in value]
    if isinstance(value, str):
        return PLACEHOLDER.sub(lambda found: side.unknowns.get(found[0], found[0]), value)
    return value


def _keys_for(side: Side, key: str) -> list[str]:
    carried = (entry for entry in side.fields if entry.verdict.kind not in ("informational", "ignored-upstream"))
    return [entry.key for entry in carried if entry.verdict.target and is_under(key, entry.verdict.target)]


def _classed(side: Side, kinds: Iterable[str]) -> dict[str, Any]:
    return {entry.key: _restored(entry.value, side) for entry in side.fields if entry.verdict.kind in kinds}


def _upstream_differences(a: Side, b: Side, kinds: Iterable[str]) -> Iterator[Difference]:
    """Among the keys of these classes. Within one system, the other job has its own value for each."""
    left, right = _classed(a, kinds), _classed(b, kinds)
    for key in left | right:
        values = [
            own[key]
            if key in own
            else _restored(side.config.get(key), side)
            if side.config and a.system == b.system
            else None
            for side, own in ((a, left), (b, right))
        ]
        if values[0] != values[1]:
            yield Difference(key, values[0], values[1])


def _placement(a: Side, b: Side) -> Iterator[Difference]:
    left, right = (_restored(asdict(side.cluster), side) for side in (a, b))
    yield from (Difference(name, left[name], right[name]) for name in left if left[name] != right[name])
    if a.config and b.config and a.system == b.system:
        carried = {key.lstrip("+") for keys in cluster_keys(a.config.profile).values() for key in keys}
        yield from (each for each in _upstream_differences(a, b, _PLACEMENT) if each.key not in carried)


def _notes(a: Side, b: Side) -> Iterator[str]:
    reasons = [
        {entry.verdict.reason: entry.key for entry in side.fields if entry.verdict.kind == "approximate"}
        for side in (a, b)
    ]
    names = (a.name, b.name) if a.name != b.name else "AB"
    for name, side, own, other in zip(names, (a, b), reasons, reversed(reasons), strict=True):
        yield from (f"{name}: {note}" for note in side.notes)
        for reason, key in own.items():
            if reason not in other:
                yield f"{name}: `{key}` is compared as the runtime would run it: {reason}"
        unbound = [
            entry.key for entry in side.fields if entry.verdict.kind == "needs-input" and not entry.verdict.target
        ]
        if unknown := [*(key for key, value in side.meaning.items() if is_open(value) and is_learned(key)), *unbound]:
            yield f"{name}: verlc cannot know {', '.join(f'`{key}`' for key in unknown)} (see --env)"
