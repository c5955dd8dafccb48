"""Markdown in which a user's text stays text."""

import re
from collections.abc import Iterable

from verlc.lsp.vocabulary import About


def code(text: str) -> str:
    text = _printable(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"


def codes(texts: Iterable[str]) -> str:
    return ", ".join(map(code, texts))


def escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&~$]", r"\\\g<0>", _printable(text))


def page(key: str, about: About) -> str:
    rows = "\n".join(f"- **{label}:** {text}" for label, text in about.rows if text)
    return "\n\n".join(filter(None, [code(key), about.meaning, rows]))


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
