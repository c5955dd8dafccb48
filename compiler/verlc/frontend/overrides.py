"""Hydra 1.3's override grammar, read and written. Only function calls are handed to Hydra itself."""

import re
import warnings
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from verlc.core.errors import VerlcError
from verlc.core.unknown import PLACEHOLDER

MAX_DEPTH = 64

_ID = r"[A-Za-z_][\w-]*"
_WHOLE = r"(?:0|[1-9](?:_?\d)*)"
_DIGITS = r"\d(?:_?\d)*"
_NAME = r"[A-Za-z_$][\w$-]*"
_PATH = rf"(?:{_NAME}|{_WHOLE}(?=\.[\w$]))(?:\.(?:{_NAME}|{_WHOLE}))*"
_HEAD = re.compile(rf"(\+\+|\+|~|)({_ID}(?:/{_ID})+|{_PATH})(?:@({_PATH}|))?(=[ \t]*)?", re.ASCII)
_NUMBER = re.compile(
    rf"[+-]?(?:(?P<int>{_WHOLE})|(?:{_WHOLE}\.?|{_WHOLE}?\.{_DIGITS})(?:[eE][+-]?{_DIGITS})?|(?i:inf|nan))",
    re.ASCII,
)
_PLAIN = r"[\w/+.%*@?|-]"
_TOKEN = re.compile(
    rf"(?P<plain>(?:{_PLAIN}|\$(?!\{{))+)"
    r"|(?P<mark>[ \t]*[,:=(][ \t]*|[ \t]*[)\]}]|[\[{][ \t]*)"
    r"""|(?P<quoted>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
    r"|(?P<interpolation>\$\{[^}]+\})"
    r"|(?P<escape>(?:\\[\\()\[\]{}:=, \t])+)"
    r"|(?P<backslash>\\)"
    r"|(?P<space>[ \t]+)",
    re.ASCII | re.DOTALL,
)
BARE_TEXT = re.compile(rf"{_PLAIN}+", re.ASCII)
_KEYWORDS = {"true": True, "false": False, "null": None}
_KEY_TOKENS = frozenset({"plain", "escape", "backslash", "space"})
_TEXT_TOKENS = _KEY_TOKENS | {"interpolation", ":"}
_FUNCTIONS = {"int", "str", "bool", "float", "choice", "range", "interval", "tag", "sort", "shuffle", "glob"}

Action = Literal["set", "add", "force", "delete"]
Sweep = Literal["commas", "function"]
_ACTIONS: dict[str, Action] = {"": "set", "+": "add", "++": "force", "~": "delete"}


class Override(NamedTuple):
    action: Action
    key: str
    package: str | None
    value: Any
    """None for a bare `~key`. For a sweep, its first value, or None if it has no list of values."""
    sweep: Sweep | None = None


class OverrideError(Exception):
    """A word that Hydra cannot parse. `offset` counts characters into the word."""

    def __init__(self, kind: Literal["key", "no-value", "unclosed", "value"], reason: str, offset: int) -> None:
        super().__init__(reason)
        self.kind = kind
        self.reason = reason
        self.offset = offset


@lru_cache(maxsize=4096)
def parse_override(text: str) -> Override:
    """Scripts in one project repeat most of their words, so the result is shared: never change its value."""
    head = _HEAD.match(text)
    if head is None:
        raise OverrideError("key", "it does not start with a key", 0)
    prefix, key, package, equals = head.groups()
    action, end = _ACTIONS[prefix], head.end()
    if equals is None:
        if end < len(text):
            raise OverrideError("key", f"a key cannot hold {describe_character(text[end])} here", end)
        if action != "delete":
            raise OverrideError("no-value", "it has no `=`", 0)
        return Override(action, key, package, None)
    if end == len(text):
        return Override(action, key, package, "")
    if BARE_TEXT.fullmatch(text, end):
        return Override(action, key, package, typed_scalar(text[end:]))
    try:
        values = _Parser(text, end).values()
    except _FunctionCallError:
        return Override(action, key, package, *_call_hydra(text, end))
    return Override(action, key, package, values[0], "commas" if len(values) > 1 else None)


def typed_scalar(text: str) -> Any:
    """What unquoted text stands for. OmegaConf's resolver arguments follow the same rules."""
    if number := _NUMBER.fullmatch(text):
        try:
            return int(text) if number["int"] else float(text)
        except ValueError:  # Python refuses integers of thousands of digits.
            return text
    return _KEYWORDS.get(text.lower(), text)


def describe_character(character: str) -> str:
    names = {" ": "a space", "\t": "a tab", "\n": "a line break", "\r": "a carriage return", "`": "a backtick"}
    if character in names:
        return names[character]
    code = f"U+{ord(character):04X}"
    if not character.isprintable():
        return f"the invisible character {code}"
    return f"`{character}`" if character.isascii() else f"`{character}` ({code})"


class _FunctionCallError(Exception):
    """The value calls one of Hydra's functions."""


class _Token(NamedTuple):
    kind: str
    """The name of a group of `_TOKEN`, the punctuation mark itself, or `end`."""
    text: str
    offset: int


class _Parser:
    def __init__(self, text: str, offset: int) -> None:
        self._tokens = _tokenize(text, offset)
        self._index = 0

    def values(self) -> list[Any]:
        values = [self._element(0)]
        while self._accept(","):
            values.append(self._element(0))
        self._expect("end", 0)
        return values

    def _element(self, depth: int) -> Any:
        token = self._tokens[self._index]
        if self._accept("quoted"):
            return _unquote(token.text)
        if self._accept("["):
            return self._items("]", depth + 1)
        if self._accept("{"):
            return dict(self._items("}", depth + 1))
        if token.kind == "plain" and token.text in _FUNCTIONS and self._tokens[self._index + 1].kind == "(":
            raise _FunctionCallError
        return self._primitive(_TEXT_TOKENS, depth)

    def _items(self, closer: str, depth: int) -> list[Any]:
        items: list[Any] = []
        while not self._accept(closer):
            if items:
                self._expect(",", depth)
            if closer == "]":
                items.append(self._element(depth))
            else:
                key = self._primitive(_KEY_TOKENS, depth)
                self._expect(":", depth)
                items.append((key, self._element(depth)))
        return items

    def _primitive(self, kinds: frozenset[str], depth: int) -> Any:
        start = self._index
        while self._tokens[self._index].kind in kinds:
            self._index += 1
        run = self._tokens[start : self._index]
        if run and run[-1].kind == "space":
            run.pop()
        if not run:
            raise self._unexpected(depth)
        if len(run) == 1 and run[0].kind == "plain":
            return typed_scalar(run[0].text)
        return "".join(token.text[1::2] if token.kind == "escape" else token.text for token in run)

    def _accept(self, kind: str) -> bool:
        found = self._tokens[self._index].kind == kind
        self._index += found
        return found

    def _expect(self, kind: str, depth: int) -> None:
        if not self._accept(kind):
            raise self._unexpected(depth)

    def _unexpected(self, depth: int) -> OverrideError:
        kind, text, offset = self._tokens[self._index]
        if kind == "end":
            reason = "a list or map is never closed" if depth else "nothing follows the last comma"
            return OverrideError("unclosed", reason, offset - 1)
        if kind == "quoted":
            reason = "a map's keys cannot be quoted, and quotes must enclose a whole value"
            return OverrideError("value", reason if depth else "quotes must enclose the whole value", offset)
        return OverrideError("value", f"{describe_character((text.strip() or text)[0])} cannot stand here", offset)


def _tokenize(text: str, offset: int) -> list[_Token]:
    tokens = []
    depth = 0
    while offset < len(text):
        match = _TOKEN.match(text, offset)
        if match is None:
            if text[offset] in "'\"$":
                opener = "an interpolation" if text[offset] == "$" else "a quote"
                raise OverrideError("unclosed", f"{opener} is never closed", offset)
            raise OverrideError("value", f"{describe_character(text[offset])} is only allowed inside quotes", offset)
        kind = match[0].strip() if match.lastgroup == "mark" else str(match.lastgroup)
        depth += (kind in ("[", "{", "(")) - (kind in ("]", "}", ")"))
        if depth > MAX_DEPTH:
            raise OverrideError("value", f"nesting passes the limit of {MAX_DEPTH} levels", offset)
        tokens.append(_Token(kind, match[0], offset))
        offset = match.end()
    return [*tokens, _Token("end", "", offset)]


def _unquote(text: str) -> str:
    """Backslashes escape only where they lead up to a quote of the enclosing kind."""
    quote = text[0]
    return re.sub(rf"(\\+)({quote}?)", lambda run: run[1][1::2] + quote if run[2] else run[0], text[1:])[:-1]


def _call_hydra(text: str, offset: int) -> tuple[Any, Sweep | None]:
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.core.override_parser.types import Transformer, ValueType

    if unknown := PLACEHOLDER.search(text, offset):
        return unknown[0], None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            parsed = OverridesParser.create().parse_override(text)
        if not parsed.is_sweep_override():
            return parsed.value(), None
        kind: Sweep = "commas" if parsed.value_type is ValueType.SIMPLE_CHOICE_SWEEP else "function"
        if not (parsed.is_choice_sweep() or parsed.is_range_sweep()) or "shuffle" in text or "glob" in text:
            return None, kind
        first = next(parsed.sweep_iterator(Transformer.identity), None)
        return parsed._convert_value(first), kind
    except Exception:  # Hydra lets through whatever its functions raise.
        raise OverrideError("value", "Hydra cannot evaluate this function call", offset) from None


def format_value(value: Any) -> str:
    """The text after `key=` that Hydra parses back to exactly `value`. An interpolation stays one."""
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    if isinstance(value, int | float):
        return repr(value)
    if isinstance(value, list | tuple):
        return f"[{','.join(map(format_value, value))}]"
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{_format_key(key)}:{format_value(item)}" for key, item in value.items()) + "}"
    if BARE_TEXT.fullmatch(value) and isinstance(typed_scalar(value), str):
        return str(value)
    # Hydra also reads each word as an interpolation, and there an escaped quote inside `${...}` is an error.
    mark = '"' if "'" in value and '"' not in value else "'"
    # Each run of backslashes is matched whole, which keeps this linear.
    escaped = re.sub(
        rf"(\\+)({mark}?)|{mark}",
        lambda run: run[0] if run[2] == "" else 2 * (run[1] or "") + f"\\{mark}",
        value + mark,
    )
    return f"{mark}{escaped[:-2]}{mark}"


def _format_key(key: Any) -> str:
    if not isinstance(key, str):
        return format_value(key)
    text = re.sub(r"[\\()\[\]{}:=, \t]", r"\\\g<0>", key)
    try:
        if parse_override(f"key={{{text}:0}}").value == {key: 0}:
            return text
    except OverrideError:
        pass
    raise VerlcError(f"Hydra's overrides cannot spell the map key {key[:60]!r}", "rename it, or keep it in a YAML file")
