"""Pieces of messages."""

import re


def one_line(text: str) -> str:
    """With line breaks and other control characters written as escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def code_span(text: str) -> str:
    """Markdown that the text cannot end early."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {one_line(text)} {fence}" if "`" in text else f"`{one_line(text)}`"
