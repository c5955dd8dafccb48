"""All that verlc does differently for each system. A system's dialect is the package of its name, beside this file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

from verlc.frontend.launch import Launch, Word
from verlc.upstream.config import Config
from verlc.upstream.profiles import Profile

if TYPE_CHECKING:
    from verlc.upstream.compose.state import ComposeState


class Composer(Protocol):
    """How a system builds a config from its defaults, files and words. Default trees are shared: never change one."""

    def compose(self, state: ComposeState) -> Config | None: ...

    def check_syntax(self, state: ComposeState, words: Sequence[Word]) -> object:
        """Report the words that do not parse, for a launch whose config is unknown."""

    def document_words(self, launch: Launch, profile: Profile) -> list[str]:
        """The words that stand in for the launch's YAML document, when put before the launch's own."""

    def default_trees(self, profile: Profile) -> Iterator[dict[Any, Any]]:
        """The trainer's defaults under each engine, with interpolations as written. The default engine comes first."""

    def engine_words(self, profile: Profile) -> dict[str, list[str]]:
        """Each engine's name, with the words that select it. The default engine comes first."""


class Dialect:
    """Each part loads when it is first used, since `lint` needs only the composer."""

    def __init__(self, system: str) -> None:
        self.system = system

    @cached_property
    def composer(self) -> Composer:
        return cast("Composer", self._part("compose"))

    @cached_property
    def lowerer(self) -> Any:
        return self._part("lower")

    @cached_property
    def raiser(self) -> Any:
        return self._part("raising")

    def _part(self, name: str) -> object:
        return import_module(f"verlc.upstream.{self.system}.{name}")


_dialect = cache(Dialect)


def dialect_of(profile: Profile) -> Dialect:
    return _dialect(profile.system)
