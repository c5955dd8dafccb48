"""Python's ways of building text, done so that each character keeps its place."""

import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Any

from verlc.core.unknown import PLACEHOLDER, is_unknown
from verlc.frontend.embedded.located import Located, aligned, located, substituted
from verlc.frontend.embedded.python.objects import Unknown, is_known
from verlc.frontend.embedded.python.scope import Scope

_CUTS = ("split", "rsplit", "splitlines", "partition", "rpartition", "strip", "lstrip", "rstrip")
_CHANGES = ("lower", "upper", "title", "capitalize", "removeprefix", "removesuffix")
_TESTS = ("startswith", "endswith", "isdigit", "isalnum", "isalpha", "find", "count")
_HUGE = r"\d{4}"


def formatted(scope: Scope, value: Any, conversion: str = "s", layout: str = "") -> Located:
    """One field of an f-string."""
    if conversion in ("r", "a") and not isinstance(value, Unknown):
        value = aligned(repr(str(value)), located(value)) if isinstance(value, str) else scope.text(value)
    if not layout:
        return scope.text(value)
    is_plain = is_known(value) and not is_unknown(layout) and not re.search(_HUGE, layout)
    return scope.text(format(value, layout) if is_plain else Unknown(getattr(value, "name", "value")))


def percent(scope: Scope, template: Located, values: Any) -> Located:
    pending = list(values) if isinstance(values, tuple) else [values]

    def field(found: re.Match[str]) -> str:
        if found[0] == "%%":
            return "%"
        value = values[found[1]] if found[1] else values if isinstance(values, Unknown) else pending.pop(0)
        if is_known(value) and found[2] not in ("s", "r") and not re.search(_HUGE, found[2]):
            return str(f"%{found[2]}" % value)
        return formatted(scope, value, found[2][-1])

    return substituted(r"%%|%(?:\((\w+)\))?([-+ #0-9.]*[a-zA-Z])", field, template)


def dollar_template(scope: Scope, template: Located, values: Mapping[Any, Any]) -> Located:
    """`string.Template`."""

    def field(found: re.Match[str]) -> str | None:
        name = found[1] or found[2]
        return "$" if not name else scope.text(values[name]) if name in values else None

    return substituted(r"\$(?:\$|(\w+)|\{(\w+)\})", field, template)


def _format(scope: Scope, template: Located, arguments: list[Any], keywords: dict[str, Any]) -> Located:
    pending = list(arguments)

    def field(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0][0]
        name = found[1]
        value = (
            pending.pop(0)
            if not name
            else arguments[int(name)]
            if name.isdecimal()
            else keywords.get(name, Unknown(name))
        )
        for step in re.findall(r"\.\w+|\[[^]]*\]", found[2]):
            value = scope.attribute(value, step[1:]) if step[0] == "." else Unknown(name)
        return formatted(scope, value, found[3] or "s", found[4] or "")

    return substituted(r"\{\{|\}\}|\{(\w*)([^{}!:]*)(?:!(\w))?(?::([^{}]*))?\}", field, template)


def through(scope: Scope, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """A function from text to text. With an unknown in it, a result counts only if it still holds that unknown."""
    plain = [scope.plain(argument) for argument in arguments]
    result = function(*plain, **keywords)
    found = PLACEHOLDER.findall(repr(result))
    if is_unknown(plain) and (not found or not set(found) <= set(PLACEHOLDER.findall(repr(plain)))):
        return Unknown(scope.shell.name_for(repr(plain)))
    written = arguments[0] if len(arguments) == 1 else None
    return aligned(result, written) if isinstance(result, str) and isinstance(written, Located) else result


def quoted(scope: Scope, value: Any) -> Located:
    """`shlex.quote`."""
    text = scope.text(value)
    if shlex.quote(text) == text:
        return text
    return "'" + substituted("'", lambda _: "'\"'\"'", text) + "'"


def method(scope: Scope, text: Located, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    if name == "join":
        return scope.joined(scope.items(arguments[0]), text)
    if name in ("format", "format_map"):
        return _format(scope, text, arguments, keywords if name == "format" else dict(arguments[0]))
    if name == "replace" and len(arguments) == 2 and is_known(arguments[0]) and arguments[0]:
        new = scope.text(arguments[1])
        scope.shell.budget.check_text(len(new) * text.count(arguments[0]))
        pattern = f"({PLACEHOLDER.pattern})|{re.escape(arguments[0])}"
        return substituted(pattern, lambda found: None if found[1] else new, text)
    if name in _TESTS and is_known(arguments):
        return (
            Unknown(name, is_likely_true=False) if _depends_on_unknown(text, name) else getattr(text, name)(*arguments)
        )
    if name not in (*_CUTS, *_CHANGES) or not is_known(arguments) or PLACEHOLDER.fullmatch(text):
        return Unknown(scope.shell.name_for(text) if is_unknown(text) else name)
    result = through(scope, lambda plain: getattr(plain, name)(*arguments, **keywords), text)
    if not isinstance(result, (list, tuple)):
        return (
            Located(result, text.marks)
            if name in _CHANGES and isinstance(result, str) and len(result) == len(text)
            else result
        )
    pieces, at = [], 0
    for piece in result:
        start = text.find(piece, at)
        at = start + len(piece)
        pieces.append(text[start:at])
    return pieces


def _depends_on_unknown(text: str, test: str) -> bool:
    start, *rest = PLACEHOLDER.split(text)
    return bool(rest) and not ((test == "startswith" and len(start) > 3) or (test == "endswith" and len(rest[-1]) > 3))


def path_member(scope: Scope, path: PurePosixPath, name: str) -> Any:
    if name == "parents" and not is_unknown(str(path)):
        return list(path.parents)
    value = through(scope, lambda text: getattr(PurePosixPath(text), name), path)
    return value if name in ("parent", "name", "stem", "suffix") else Unknown(name)
