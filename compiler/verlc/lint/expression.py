"""The expressions of the checks: a small part of Python's syntax, with config keys for names.

There are `and`, `or`, `not`, `x if c else y`, one comparison at a time, `+ - * // %`, constants, lists and these
functions: `get(key, fallback)`, `has(key)`, `count(key)`, `written(key)` for a key that the user set,
`matches(key, pattern)` for a whole text, `blank(key)` for a path or list of paths that names nothing, `variable(name)`
for one that is set in the environment, `name()` for the last name of the node under check, and `module()` for the
launched module if it is upstream's, `length(x)` of a text or a list, and `item(key, index)` for a number in a list or
in a text such as `0.5_2.0`.

Names under `hf.`, `job.`, `env.` and `version.` are not keys but the facts of `facts/`.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from verlc.lint.errors import OUT_OF_RANGE, BadValueError, UndecidableError, mistyped
from verlc.lint.fault_table import fault_table
from verlc.lint.reader import REQUIRED, Reader
from verlc.lint.view import View
from verlc.upstream.compose.entries import upstream_name
from verlc.upstream.profiles import Profile

_Binary = Callable[[Any, Any], Any]
_NUMERIC: dict[type, tuple[str, _Binary]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
}
_GENERAL: dict[type, tuple[str, _Binary]] = {
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
    ast.Is: ("is", operator.is_),
    ast.IsNot: ("is not", operator.is_not),
    ast.In: ("in", lambda item, items: _contains(items, item)),
    ast.NotIn: ("not in", lambda item, items: not _contains(items, item)),
}


class Term(NamedTuple):
    evaluate: Callable[[Reader], Any]
    operator: str = ""
    parts: "tuple[Term, ...]" = ()
    path: str | None = None
    """Set if the term reads one key."""

    def paths(self) -> Iterator[str]:
        if self.path:
            yield self.path
        for part in self.parts:
            yield from part.paths()


class Expressions:
    """Compiles on first use. `names` holds short names, for a key prefix or for a whole expression."""

    def __init__(self, names: Mapping[str, str]) -> None:
        self._names = names
        self._terms: dict[str, Term] = {}

    def __getitem__(self, text: str) -> Term:
        if text not in self._terms:
            is_key = "." in text and text.replace(".", "_").isidentifier()
            node = ast.Name(text) if is_key else ast.parse(f"({text})", mode="eval").body
            self._terms[text] = self._compile(node)
        return self._terms[text]

    def path(self, text: str) -> str:
        """A path with its short prefix written out."""
        head, dot, rest = text.partition(".")
        return f"{self._names.get(head, head)}{dot}{rest}"

    def _compile(self, node: ast.expr) -> Term:
        match node:
            case ast.Name(name) if name in self._names:
                return self[self._names[name]]
            case ast.Name() | ast.Attribute():
                return _read(self.path(_dotted(node)))
            case ast.Constant() | ast.List() | ast.UnaryOp(ast.USub()):
                constant = ast.literal_eval(node)
                return Term(lambda _: constant)
            case ast.Compare(ast.Attribute(ast.Name("version")) as library, [op], [ast.Constant(str(version))]):
                return _version(_dotted(library), (_NUMERIC | _GENERAL)[type(op)][0], version)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return _binary(type(op), self._compile(left), self._compile(right))
            case ast.UnaryOp(ast.Not(), operand):
                inner = self._compile(operand)
                return Term(lambda reader: not inner.evaluate(reader), "not", (inner,))
            case ast.BoolOp(op, values):
                return _logical(tuple(map(self._compile, values)), needs_all=isinstance(op, ast.And))
            case ast.IfExp():
                test, yes, no = parts = tuple(map(self._compile, (node.test, node.body, node.orelse)))
                return Term(lambda reader: (yes if test.evaluate(reader) else no).evaluate(reader), "if", parts)
            case ast.Call(ast.Name(function), arguments):
                return self._call(function, arguments)
        raise SyntaxError(f"a check cannot use `{ast.unparse(node)}`")

    def _call(self, function: str, arguments: list[ast.expr]) -> Term:
        if function == "name":
            return Term(lambda reader: reader.node and reader.node.key.rpartition(".")[2])
        if function == "module":
            return Term(lambda reader: upstream_name(reader.view.config.launch.module))
        if function == "variable":
            variable = ast.literal_eval(arguments[0])
            return Term(lambda reader: _is_exported(reader, variable))
        path = self.path(_dotted(arguments[0]))
        if function == "written":
            return Term(lambda reader: _is_written(reader, path), path=path)
        if function == "matches":
            pattern = ast.literal_eval(arguments[1])
            return Term(lambda reader: re.fullmatch(pattern, str(reader.read(path))) is not None, path=path)
        if function == "length":
            return Term(
                lambda reader: len(value) if isinstance(value := reader.read(path), str | list) else 0, path=path
            )
        if function == "item":
            index = ast.literal_eval(arguments[1])
            return Term(lambda reader: _item(reader.read(path), index), path=path)
        if function == "blank":
            return Term(lambda reader: is_blank(reader.read(path)), path=path)
        if function == "get":
            return _read(path, ast.literal_eval(arguments[1]))
        if function == "has":
            return Term(lambda reader: reader.read(path, ...) is not ..., path=path)
        if function == "count":
            return Term(lambda reader: _count(reader, path), path=path)
        raise SyntaxError(f"a check cannot call `{function}`")


@cache
def expressions(profile: Profile) -> Expressions:
    return Expressions(fault_table(profile)["names"])


def evaluate(text: str, reader: Reader) -> Any:
    return expressions(reader.view.config.profile)[text].evaluate(reader)


def holds(condition: str, view: View) -> bool | None:
    """None if it cannot be decided."""
    reader = Reader(view)
    try:
        answer = bool(evaluate(condition, reader))
    except (BadValueError, UndecidableError):
        return None
    return None if view.may_be_overridden(reader.seen) else answer


def full_path(text: str, reader: Reader) -> str:
    return expressions(reader.view.config.profile).path(text)


def _dotted(node: ast.expr) -> str:
    return f"{_dotted(node.value)}.{node.attr}" if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _read(path: str, fallback: Any = REQUIRED) -> Term:
    return Term(operator.methodcaller("read", path, fallback), path=path)


def _version(path: str, symbol: str, version: str) -> Term:
    def result(reader: Reader) -> bool:
        if (answer := reader.read(path).compare(symbol, version)) is None:
            raise UndecidableError
        return bool(answer)

    return Term(result, path=path)


def _contains(items: Any, item: Any) -> bool:
    if isinstance(items, list) or (isinstance(items, str) and isinstance(item, str)):
        return item in items
    raise UndecidableError


def _is_written(reader: Reader, path: str) -> bool:
    key, config = reader.key(path), reader.view.config
    reader.read(path, None)  # Undecidable if a word for it was rejected.
    if origin := config.origins.get(key):
        return origin.kind in ("override", "file")
    return config.get(key) is not None and reader.view.written_at(key) is not None


def is_blank(value: Any) -> bool:
    if isinstance(value, list):
        return not value or any(map(is_blank, value))
    return value is None or (isinstance(value, str) and not value.strip())


def _is_exported(reader: Reader, name: str) -> bool:
    launch = reader.view.config.launch
    return name in launch.exports or name in launch.environment.variables


def _item(value: Any, index: int) -> float:
    try:
        return float((value if isinstance(value, list) else str(value).split("_"))[index])
    except (IndexError, TypeError, ValueError):
        raise UndecidableError from None


def _count(reader: Reader, path: str) -> int:
    entries = reader.read(path)
    if not isinstance(entries, Mapping):
        raise mistyped(reader.key(path), entries, "a map")
    return len(entries)


def _logical(parts: tuple[Term, ...], *, needs_all: bool) -> Term:
    def result(reader: Reader) -> bool:
        for part in parts:
            if bool(part.evaluate(reader)) is not needs_all:
                return not needs_all
        return needs_all

    return Term(result, "all" if needs_all else "any", parts)


def _binary(kind: type, left: Term, right: Term) -> Term:
    if kind in _GENERAL:
        symbol, function = _GENERAL[kind]
        return Term(lambda reader: function(left.evaluate(reader), right.evaluate(reader)), symbol, (left, right))
    symbol, function = _NUMERIC[kind]

    def result(reader: Reader) -> Any:
        if not isinstance(first := left.evaluate(reader), (int, float)):
            raise _not_a_number(left, first, reader)
        if not isinstance(second := right.evaluate(reader), (int, float)):
            raise _not_a_number(right, second, reader)
        try:
            return function(first, second)
        except ZeroDivisionError:
            raise _zero_divisor(right, reader) from None
        except OverflowError:
            raise UndecidableError from None

    return Term(result, symbol, (left, right))


def _not_a_number(term: Term, value: Any, reader: Reader) -> Exception:
    # Arithmetic gives numbers, so this is the value of the key that was read last.
    key = next(reader.key(path) for path in reversed([*term.paths()]) if reader.seen.get(reader.key(path), 0) is value)
    return UndecidableError() if key in reader.view.facts else mistyped(key, value, "a number")


def _zero_divisor(divisor: Term, reader: Reader) -> Exception:
    for key in map(reader.key, divisor.paths()):
        if reader.seen.get(key) == 0 and key not in reader.view.facts:
            return BadValueError(OUT_OF_RANGE, key, "is 0, and upstream divides by it", "use 1 or more")
    return UndecidableError()  # A quotient came to 0, which the check on that division reports.
