"""verl's `Composer`."""

from collections.abc import Iterator
from typing import Any

from verlc.upstream.compose.words import parse_words as check_syntax
from verlc.upstream.profiles import Profile
from verlc.upstream.verl.compose.as_overrides import document_words
from verlc.upstream.verl.compose.engines import TrainingEngine, stock_for_engine
from verlc.upstream.verl.compose.engines import engines as engines_of
from verlc.upstream.verl.compose.stages import compose

__all__ = ["check_syntax", "compose", "default_trees", "document_words", "engine_words"]


def default_trees(profile: Profile) -> Iterator[dict[Any, Any]]:
    # Most launches have merged the first tree already, and most callers need no other.
    yield stock_for_engine(profile, TrainingEngine("", profile.release["primary"])).tree
    yield from (stock_for_engine(profile, engine).tree for engine in engines_of(profile)[1:])


def engine_words(profile: Profile) -> dict[str, list[str]]:
    return {engine.name: engine.words_from(engines_of(profile)[0]) for engine in engines_of(profile)}
