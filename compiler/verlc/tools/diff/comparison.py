"""The differences between two sides, with what is learned apart from the rest."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from verlc.core.unknown import PLACEHOLDER, is_unknown
from verlc.lint.rules.ignored.idle import is_revived
from verlc.recipe.fields import recipe_fields
from verlc.recipe.problems import is_open
from verlc.tools.diff.meaning import is_under
from verlc.tools.diff.sides import LABELS, Side
from verlc.upstream.compose.entries import upstream_name
from verlc.upstream.detect.fork_code import lacking, named
from verlc.upstream.lower.classify import Field
from verlc.upstream.placement import placement_keys
from verlc.upstream.verl.lower.reward import BUILT_IN_SCORERS

SURROUNDINGS = ("name", "validation", "logging", "checkpoints")
_BEYOND_THE_RECIPE = ("approximate", "unsupported")
_PLACEMENT = ("lowered", "distributed-only")


class Difference(NamedTuple):
    key: str
    """A recipe's key, a field of `UpstreamPlacement`, or an upstream key for what neither holds."""
    a: Any
    b: Any
    """None where the job has no such setting, or it has no effect there."""
    upstream: tuple[list[str], list[str]] = ([], [])
    """The keys that each job sets for it."""
    reason: str | None = None
    """What differs, where the values do not show it."""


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


def compare(a: Side, b: Side, changes: Mapping[str, str] | None = None) -> Comparison:
    """`changes` are what the two releases do differently beyond a recipe, by upstream key."""
    left, right = ({key: _restored(value, side) for key, value in side.meaning.items()} for side in (a, b))
    if a.system != b.system:
        # Only the runtime reads these, and `UpstreamPlacement` has what upstream shares with it.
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
    # Across systems an approximated key has no twin to be held against.
    kinds = _BEYOND_THE_RECIPE if a.system == b.system else ("unsupported",)
    beyond = [each for each in _upstream_differences(a, b, kinds) if each.key not in shown]
    placement = [each for each in found if is_under(each.key, "placement")]
    shown |= {each.key for each in beyond}
    if a.config or b.config:
        placement += [each for each in _placement(a, b) if each.key not in shown]
    surroundings = [each for each in found if is_under(each.key, *SURROUNDINGS)]
    cuts = [
        Difference(f"{name} micro-batch", size, b.cuts[name])
        for name, size in a.cuts.items()
        if b.cuts.get(name, size) != size
    ]
    learned += [*beyond, *cuts, *_code(a, b), *_unknown_words(a, b)]
    listed = {each.key for each in beyond}
    for key, reason, target in (*_approximations(a, b), *((key, why, None) for key, why in (changes or {}).items())):
        if key not in listed:
            listed.add(key)
            old, new = (_restored(side.config.get(key), side) if side.config else None for side in (a, b))
            is_around = ".val_" in key or (target and not is_learned(target))
            (surroundings if is_around else learned).append(Difference(key, old, new, reason=reason))
    return Comparison(learned, surroundings, placement, list(_notes(a, b)))


def _approximations(a: Side, b: Side) -> Iterator[tuple[str, str, str | None]]:
    """What only one job does otherwise than the recipe that it is compared as: its key, how, and the recipe's key."""
    quirks = [
        # Both systems may have the same quirk, each told in its own name.
        {re.sub(r"verl|EasyR1", "", e.verdict.reason): e for e in side.fields if e.verdict.kind == "approximate"}
        for side in (a, b)
    ]
    for name, own, other in zip("AB", quirks, reversed(quirks), strict=True):
        for quirk, entry in own.items():
            # The built-in scorers score alike, and a key that is set to null asks for nothing.
            is_felt = entry.verdict.reason != BUILT_IN_SCORERS and (entry.value is not None or entry.is_default)
            if is_felt and quirk not in other:
                yield entry.key, f"only in {name}: {entry.verdict.reason}", entry.verdict.target


def _code(a: Side, b: Side) -> Iterator[Difference]:
    """A fork or an entry point of one's own may do anything, so it equals only itself."""
    if a.code != b.code:
        left, right = (named(lacking(one.code, other.code)) or None for one, other in ((a, b), (b, a)))
        yield Difference("fork", left, right, reason="the jobs run different code")
    if _own_module(a) != _own_module(b):
        yield Difference("entry point", _own_module(a), _own_module(b), reason="the jobs run different code")


def _own_module(side: Side) -> str | None:
    if side.config is None or side.config.role == "trainer":
        return None
    module, release = side.config.launch.module, side.config.profile.base or side.config.profile
    is_shipped = release.system == "verl" and upstream_name(module) in release.facts("entries")
    return None if is_shipped else module.removesuffix(".py").replace("/", ".")


def _unknown_words(a: Side, b: Side) -> Iterator[Difference]:
    """Such as `$EXTRA`, which could set any key."""
    left, right = (
        [_restored(word.text, side) for word in side.config.launch.words if is_unknown(word.text.partition("=")[0])]
        if side.config and side.config.partial
        else []
        for side in (a, b)
    )
    if left != right:
        yield Difference("unknown words", left or None, right or None, reason="give their values with --env")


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
    def kind_of(entry: Field) -> str:
        is_read = entry.verdict.kind == "ignored-upstream" and side.config and is_revived(entry.key, side.config)
        return "unsupported" if is_read else entry.verdict.kind

    return {entry.key: _restored(entry.value, side) for entry in side.fields if kind_of(entry) in kinds}


def _upstream_differences(a: Side, b: Side, kinds: Iterable[str]) -> Iterator[Difference]:
    """Among the keys of these classes. Within one system, the other job has its own value for each."""
    left, right = _classed(a, kinds), _classed(b, kinds)
    idle = [_classed(side, ("ignored-upstream",)) for side in (a, b)]

    def value(key: str, side: Side, own: Mapping[str, Any], passed_over: Mapping[str, Any]) -> Any:
        if key in own or key in passed_over or not side.config or a.system != b.system:
            return own.get(key)
        return _restored(side.config.get(key), side)

    for key in left | right:
        values = value(key, a, left, idle[0]), value(key, b, right, idle[1])
        if values[0] != values[1]:
            yield Difference(key, *values)


def _placement(a: Side, b: Side) -> Iterator[Difference]:
    left, right = (_restored(asdict(side.cluster), side) for side in (a, b))
    yield from (Difference(name, left[name], right[name]) for name in left if left[name] != right[name])
    if a.config and b.config and a.system == b.system:
        carried = {key.lstrip("+") for keys in placement_keys(a.config.profile).values() for key in keys}
        yield from (each for each in _upstream_differences(a, b, _PLACEMENT) if each.key not in carried)


def _notes(a: Side, b: Side) -> Iterator[str]:
    names = (a.name, b.name) if a.name != b.name else "AB"
    for name, side in zip(names, (a, b), strict=True):
        yield from (f"{name}: {note}" for note in side.notes)
        unbound = [
            entry.key for entry in side.fields if entry.verdict.kind == "needs-input" and not entry.verdict.target
        ]
        if unknown := [*(key for key, value in side.meaning.items() if is_open(value) and is_learned(key)), *unbound]:
            yield f"{name}: verlc cannot know {', '.join(f'`{key}`' for key in unknown)} (see --env)"
