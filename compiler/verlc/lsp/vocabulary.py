"""The keys that a file may set, and the page of Markdown on each."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from verlc.core.text import code_span, one_line
from verlc.lsp.cursor import CursorKey

_LONGEST_VALUE, _MAX_PAGES = 200, 3


class KeyInfo(NamedTuple):
    default: str | None = None
    is_section: bool = False
    needs_plus: bool = False
    """The release declares it and its defaults lack it, so an override has to add it."""
    is_dead: bool = False


class Vocabulary(ABC):
    @property
    @abstractmethod
    def keys(self) -> Mapping[str, KeyInfo]:
        """Sections too, by dotted key."""

    @abstractmethod
    def choices(self, key: str) -> Sequence[Any]: ...

    @abstractmethod
    def about(self, key: str) -> str | None: ...

    def set_by_line(self) -> Sequence[str]:
        """The keys that take their value from the shell assignment at the cursor."""
        return []

    def hover_text(self, cursor: CursorKey) -> str | None:
        if cursor.key and (about := self.about(cursor.key)):
            return about
        keys = self.set_by_line()[:_MAX_PAGES] if cursor.has_value else []
        return "\n\n---\n\n".join(filter(None, map(self.about, keys))) or None


def page(key: str, meaning: str | None, rows: Iterable[tuple[str, str | None]]) -> str:
    """The meaning and the rows are Markdown, in which the user's text is already escaped."""
    bullets = "\n".join(f"- **{label}:** {text}" for label, text in rows if text)
    return "\n\n".join(filter(None, [code_span(key), meaning, bullets]))


def code_spans(values: Iterable[Any]) -> str:
    return ", ".join(code_span(value_text(value)) for value in values)


def escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&~$]", r"\\\g<0>", one_line(text))


def value_text(value: Any) -> str:
    """A value on one short line, as both Hydra and YAML read it."""
    is_bare = isinstance(value, str) and value.isprintable() and value == value.strip() != ""
    try:
        text = value if is_bare else json.dumps(value, ensure_ascii=False, default=str)
    except TypeError:
        text = repr(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
