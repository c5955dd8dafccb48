"""The syntax of `${...}`. The forms that configs commonly hold are read here, and all others by OmegaConf."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from verlc.frontend.overrides import BARE_TEXT, typed_scalar

MAX_NESTING = 16
MAX_UNCOMMON_MARKS = 10_000
"""OmegaConf's parser is slow, and its time follows the punctuation in a value."""

_LOOKUP = re.compile(r"\$\{(\.*[\w-]+(?:\.[\w-]+)*)\}", re.ASCII)
_CALL = re.compile(r"\$\{([a-z_]\w*(?:\.[a-z_]\w*)*):", re.ASCII)
_EMPTY: dict[str, Any] = {"[]": [], "{}": {}, "''": "", '""': ""}


class ExpressionError(Exception):
    """Text that holds `${` and is no valid interpolation. `too_large` means that it passes a limit instead."""

    def __init__(self, too_large: bool = False) -> None:
        self.too_large = too_large


class Lookup(NamedTuple):
    key: str


class ResolverCall(NamedTuple):
    name: str
    arguments: tuple[Any, ...]


class Joined(NamedTuple):
    parts: tuple[Any, ...]


class Uncommon(NamedTuple):
    tree: Any
    """OmegaConf's own parse tree."""


@lru_cache(maxsize=4096)
def parse_text(text: str) -> Any:
    """A string value that holds `${`, as one of the classes above; their members may also be plain values."""
    if text.count("${") > MAX_UNCOMMON_MARKS:
        raise ExpressionError(too_large=True)
    return (None if "\\$" in text else _common_text(text)) or _uncommon(text, "configValue", "DEFAULT_MODE")


def parse_element(text: str) -> Any:
    """What `oc.decode` makes of its argument."""
    return typed_scalar(text) if BARE_TEXT.fullmatch(text) else _uncommon(text, "singleElement", "VALUE_MODE")


def _common_text(text: str) -> Any:
    parts: list[Any] = []
    offset = 0
    while (start := text.find("${", offset)) >= 0:
        found = _common_interpolation(text, start, 1)
        if found is None:
            return None
        parts += [text[offset:start], found[0]]
        offset = found[1]
    parts = [part for part in (*parts, text[offset:]) if part != ""]
    return parts[0] if len(parts) == 1 else Joined(tuple(parts))


def _common_interpolation(text: str, offset: int, depth: int) -> tuple[Any, int] | None:
    if lookup := _LOOKUP.match(text, offset):
        return Lookup(lookup[1]), lookup.end()
    call = _CALL.match(text, offset)
    if call is None or depth > MAX_NESTING:
        return None
    arguments = []
    offset = call.end()
    while found := _common_argument(text, offset, depth):
        arguments.append(found[0])
        offset = found[1]
        if text.startswith("}", offset):
            return ResolverCall(call[1], tuple(arguments)), offset + 1
        if not text.startswith(",", offset):
            break
        offset += 2 if text.startswith(", ", offset) else 1
    return None


def _common_argument(text: str, offset: int, depth: int) -> tuple[Any, int] | None:
    if plain := BARE_TEXT.match(text, offset):
        return typed_scalar(plain[0]), plain.end()
    if (pair := text[offset : offset + 2]) in _EMPTY:
        return _EMPTY[pair], offset + 2
    return _common_interpolation(text, offset, depth + 1)


def _uncommon(text: str, rule: str, mode: str) -> Uncommon:
    if len(re.findall(r"[$\\,.:\[{]", text)) > MAX_UNCOMMON_MARKS or _nesting(text) > MAX_NESTING:
        raise ExpressionError(too_large=True)
    from omegaconf.errors import GrammarParseError
    from omegaconf.grammar_parser import parse

    try:
        return Uncommon(parse(text, parser_rule=rule, lexer_mode=mode))
    except GrammarParseError:
        raise ExpressionError from None


def _nesting(text: str) -> int:
    depth = deepest = 0
    for bracket in re.findall(r"[\[\]{}]", text):
        depth = depth + 1 if bracket in "[{" else max(depth - 1, 0)
        deepest = max(deepest, depth)
    return deepest
