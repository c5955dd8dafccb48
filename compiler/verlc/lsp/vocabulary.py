"""The keys that a file may set, and what is known of each."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

_LONGEST_VALUE = 200


class KeyInfo(NamedTuple):
    default: str | None = None
    is_section: bool = False
    needs_plus: bool = False
    """The release declares it and its defaults lack it, so an override has to add it."""
    is_dead: bool = False


class KeyDoc(NamedTuple):
    """All of it is Markdown, in which the user's text is already escaped."""

    meaning: str | None
    rows: Sequence[tuple[str, str | None]]


class Vocabulary(Protocol):
    @property
    def keys(self) -> Mapping[str, KeyInfo]:
        """Sections too, by dotted key."""

    def choices(self, key: str) -> Sequence[Any]: ...

    def about(self, key: str) -> KeyDoc | None: ...

    def set_by(self, variable: str) -> Sequence[str]:
        """The keys that take their value from this assignment at the cursor."""


def value_text(value: Any) -> str:
    """A value on one short line, as both Hydra and YAML read it."""
    is_bare = isinstance(value, str) and value.isprintable() and value == value.strip() != ""
    try:
        text = value if is_bare else json.dumps(value, ensure_ascii=False, default=str)
    except TypeError:
        text = repr(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
