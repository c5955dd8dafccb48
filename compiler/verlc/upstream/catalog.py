"""Every key of a profile with its default, and what differs between two profiles."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from verlc.core.source import COMMAND_LINE, Position
from verlc.core.trees import ABSENT, value_at
from verlc.frontend.launch import Environment, Launch, Reading, Word
from verlc.upstream.compose import compose
from verlc.upstream.dialect import dialect_of
from verlc.upstream.profiles import Profile
from verlc.upstream.profiles.history import explain_absence


def defaults(profile: Profile, module: str, words: Sequence[str] = ()) -> dict[str, Any]:
    """An entry point's values by dotted key; none if its config does not compose."""
    placed = tuple(Word(word, Position(COMMAND_LINE, 1, 1)) for word in words)
    config = compose(Launch(module, placed, Environment(complete=True), "/"), profile, Reading())
    return {key: value for key, value in config.values.items() if not key.endswith("._target_")} if config else {}


def defaults_by_engine(profile: Profile) -> dict[str, dict[str, Any]]:
    """The trainer's values under each engine, the default one first."""
    engines = dialect_of(profile).composer.engine_words(profile)
    return {name: defaults(profile, profile.module, words) for name, words in engines.items()}


def default_tree(profile: Profile) -> dict[Any, Any]:
    """The default engine's tree, with interpolations as written. It is shared, so never change it."""
    return next(dialect_of(profile).composer.default_trees(profile))


def default_values(profile: Profile, key: str) -> Iterator[Any]:
    """The key's default as written, under each engine that has the key or section."""
    found = (value_at(tree, key) for tree in dialect_of(profile).composer.default_trees(profile))
    return (value for value in found if value is not ABSENT)


def default_value(profile: Profile, key: str) -> Any:
    """The first of `default_values`, or ABSENT."""
    return next(default_values(profile, key), ABSENT)


def all_defaults(trees: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Each key with its value under the first engine that has it."""
    merged: dict[str, Any] = {}
    for values in trees.values():
        merged |= {key: value for key, value in values.items() if key not in merged}
    return merged


def entry_points(profile: Profile) -> list[str]:
    return sorted({profile.module, *profile.facts("entries")})


def compare(old: Profile, new: Profile) -> dict[str, Any]:
    """The changes from `old` to `new`: in keys, defaults, choices and entry points."""
    old_trees, new_trees = defaults_by_engine(old), defaults_by_engine(new)
    before, after = all_defaults(old_trees), all_defaults(new_trees)
    gone, come = _only_in(before, after), _only_in(after, before)
    renamed = {key: twin for key in gone if (twin := _twin(key, new)) in after}
    renamed = {twin: key for key in come if (twin := _twin(key, old)) in before} | renamed
    return {
        "added": [{"key": key, "default": after[key]} for key in come if key not in renamed.values()],
        "removed": [{"key": key, "default": before[key]} for key in gone if key not in renamed],
        "renamed": [{"from": key, "to": renamed[key], "kept": key in after} for key in sorted(renamed)],
        "changed": _changed_defaults(old_trees, new_trees, renamed),
        "choices": _changed_choices(old.facts("choices"), new.facts("choices")),
        "entry_points": _membership(entry_points(old), entry_points(new)),
    }


def _only_in(these: Mapping[str, Any], others: Mapping[str, Any]) -> list[str]:
    """A map that was empty and now has keys is neither added nor removed."""
    sections = {key.rsplit(".", cut)[0] for key in others for cut in range(key.count(".") + 1)}
    return sorted(key for key in these if key not in sections)


def _twin(key: str, profile: Profile) -> str:
    absence = explain_absence(key, profile)
    return (absence and absence.twin) or ""


def _changed_defaults(
    old_trees: Mapping[str, Mapping[str, Any]], new_trees: Mapping[str, Mapping[str, Any]], renamed: Mapping[str, str]
) -> list[dict[str, Any]]:
    """Like is compared with like: the default engines, then each other engine that both sides have."""
    first, *others = new_trees
    pairs: list[tuple[str | None, Mapping[str, Any], Mapping[str, Any]]]
    pairs = [(None, next(iter(old_trees.values())), new_trees[first])]
    pairs += [(name, old_trees[name], new_trees[name]) for name in others if name in old_trees]
    changes: dict[tuple[str, str, str], dict[str, Any]] = {}
    for engine, before, after in pairs:
        for old_key, was in before.items():
            key = renamed.get(old_key, old_key)
            if key in after and after[key] != was:
                change = {"key": key, "from": was, "to": after[key], "engine": engine}
                changes.setdefault((key, repr(was), repr(after[key])), change)
    return sorted(changes.values(), key=lambda change: change["key"])


def _changed_choices(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A set that only one side has is code that moved, and says nothing about the names that are accepted."""
    shared = sorted(before.keys() & after.keys())
    changes = ({"name": name, **_membership(before[name]["values"], after[name]["values"])} for name in shared)
    return [change for change in changes if change["added"] or change["removed"]]


def _membership(before: Sequence[str], after: Sequence[str]) -> dict[str, list[str]]:
    return {"added": sorted({*after} - {*before}), "removed": sorted({*before} - {*after})}
