"""All that verlc does differently for each system. A system's dialect is the package of its name, beside this file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

from verlc.frontend.launch import Launch, Word
from verlc.upstream.config import Config
from verlc.upstream.profiles import Profile

if TYPE_CHECKING:
    from verlc.upstream.compose.state import ComposeState
    from verlc.upstream.lower.state import Lowering
    from verlc.upstream.raising.state import Raising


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


class Lowerer(Protocol):
    def lower(self, job: Lowering) -> None:
        """Apply the rows of the key table, and whatever needs more than a row."""


class Raiser(Protocol):
    YAML_HEAD: Mapping[str, Any]
    """What a job's YAML file holds before its settings."""
    YAML_USAGE: str
    """The words that launch that file, with `{file}` for its name and `{name}` for its name without the suffix."""
    MISREAD_IN_PATHS: str
    """The characters that the system misreads in a path."""
    NEW_KEY_PREFIX: str
    """What an override starts with if the defaults lack its key."""

    def raise_recipe(self, job: Raising) -> None:
        """Apply the rows of the key table, and whatever needs more than a row."""

    def format_value(self, value: Any) -> str:
        """An override's part after the `=`."""


class Dialect:
    """Each part loads when it is first used, since `lint` needs only the composer."""

    def __init__(self, system: str) -> None:
        self.package = f"verlc.upstream.{system}"

    @cached_property
    def composer(self) -> Composer:
        return cast("Composer", import_module(f"{self.package}.compose"))

    @cached_property
    def lowerer(self) -> Lowerer:
        return cast("Lowerer", import_module(f"{self.package}.lower"))

    @cached_property
    def raiser(self) -> Raiser:
        return cast("Raiser", import_module(f"{self.package}.raising"))


@cache
def dialect_of(profile: Profile) -> Dialect:
    return Dialect(profile.system)
