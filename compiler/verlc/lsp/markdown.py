"""A key's documentation as Markdown, with the user's text escaped."""

import re
from collections.abc import Iterable

from verlc.lint.errors import one_line
from verlc.lsp.cursor import CursorKey
from verlc.lsp.vocabulary import KeyDoc, Vocabulary

_MAX_KEYS = 3


def code(text: str) -> str:
    text = one_line(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"


def codes(texts: Iterable[str]) -> str:
    return ", ".join(map(code, texts))


def escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&~$]", r"\\\g<0>", one_line(text))


def page(key: str, about: KeyDoc) -> str:
    rows = "\n".join(f"- **{label}:** {text}" for label, text in about.rows if text)
    return "\n\n".join(filter(None, [code(key), about.meaning, rows]))


def hover_text(cursor: CursorKey, vocabulary: Vocabulary) -> str | None:
    """On a shell variable's assignment, it is about the keys that get the value."""
    if cursor.key and (about := vocabulary.about(cursor.key)):
        return page(cursor.key, about)
    keys = vocabulary.set_by(cursor.key)[:_MAX_KEYS] if cursor.has_value else []
    return "\n\n---\n\n".join(page(key, about) for key in keys if (about := vocabulary.about(key))) or None
