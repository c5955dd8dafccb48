"""Every key of a profile with its default."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from verlc.core.source import COMMAND_LINE, Position
from verlc.core.trees import ABSENT, value_at
from verlc.frontend.launch import Analysis, Environment, Launch, Word
from verlc.upstream.compose import compose
from verlc.upstream.config import Config
from verlc.upstream.dialect import dialect_of
from verlc.upstream.profiles import Profile


@cache
def stock_config(profile: Profile, module: str, words: tuple[str, ...] = ()) -> Config | None:
    placed = tuple(Word(word, Position(COMMAND_LINE, 1, 1)) for word in words)
    return compose(Launch(module, placed, Environment(complete=True), "/"), profile, Analysis())


def defaults(profile: Profile, module: str, words: Sequence[str] = ()) -> dict[str, Any]:
    """An entry point's values by dotted key; none if its config does not compose."""
    config = stock_config(profile, module, tuple(words))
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
