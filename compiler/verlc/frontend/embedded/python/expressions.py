"""Python's expressions."""

import ast
import operator
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

from verlc.core.unknown import PLACEHOLDER, is_unknown
from verlc.frontend.embedded.located import Builder, Located, aligned, joined, standing_at
from verlc.frontend.embedded.python import library, strings
from verlc.frontend.embedded.python.objects import (
    NOT_IMITATED,
    Deferred,
    Environ,
    Function,
    Unknown,
    has_unknown_length,
    is_known,
)
from verlc.frontend.embedded.python.scope import Scope

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.LShift: operator.lshift,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
_LARGEST = 1 << 64
_MAX_ASKED = 6
"""Of how many items it is asked one by one whether an unknown equals them."""


class Evaluator(Scope):
    @abstractmethod
    def assign(self, target: ast.expr, value: Any) -> None: ...

    @abstractmethod
    def imported(self, value: Unknown) -> Any: ...

    def evaluate(self, node: ast.expr) -> Any:
        """What verlc does not imitate, or Python would refuse, is unknown."""
        if type(node) is ast.Constant:
            return self._literal(node) if isinstance(node.value, str) else node.value
        self.shell.budget.spend()
        outer, self.node = self.node, node
        try:
            return self._value(node)
        except NOT_IMITATED:
            return Unknown("value")
        finally:
            self.node = outer

    def _value(self, node: ast.expr) -> Any:  # noqa: C901 (one case for each kind of node)
        match node:
            case ast.Name(name):
                return self.look_up(name)
            case ast.Attribute(value, name):
                return self.attribute(self.evaluate(value), name)
            case ast.Call(function, arguments, keywords):
                callee = self.evaluate(function)
                with self.testing(matters=not self.shell.evaluation.branches):
                    values = self._spread(arguments), self._keywords(keywords)
                return self.call(callee, *values)
            case ast.JoinedStr():
                return self._f_string(node)
            case ast.List(items) | ast.Set(items):
                return self._spread(items)
            case ast.Tuple(items):
                return tuple(self._spread(items))
            case ast.Dict(keys, values):
                return self._dict(keys, values)
            case ast.Subscript(value, index):
                return self._item(self.evaluate(value), self.evaluate(index))
            case ast.Slice(lower, upper, step):
                return slice(*(bound and self.evaluate(bound) for bound in (lower, upper, step)))
            case ast.BinOp(left, operation, right):
                return self.combined(self.evaluate(left), operation, self.evaluate(right))
            case ast.UnaryOp(ast.USub(), operand):
                return -self.evaluate(operand)
            case ast.UnaryOp(ast.Not(), operand):
                with self.negated():
                    return not self.test(operand)
            case ast.BoolOp(operation, operands):
                return self._either(operands, stops_at=isinstance(operation, ast.Or))
            case ast.Compare(left, operations, others):
                sides = [self.evaluate(side) for side in (left, *others)]
                return all(map(self._compare, sides, operations, sides[1:]))
            case ast.IfExp(test, body, otherwise):
                with self.testing(matters=self.file.matters(node) or isinstance(body, ast.Constant)):
                    holds = self.test(test)
                return self.evaluate(body if holds else otherwise)
            case ast.ListComp(item, loops) | ast.GeneratorExp(item, loops) | ast.SetComp(item, loops):
                return [_as_many(self.evaluate(item), is_many) for is_many in self._rounds(loops)]
            case ast.DictComp(key, value, loops):
                return {_as_many(self.evaluate(key), is_many): self.evaluate(value) for is_many in self._rounds(loops)}
            case ast.Lambda():
                return Function(node, self)
            case ast.NamedExpr(target, value):
                self.assign(target, self.evaluate(value))
                return self.evaluate(target)
            case ast.Await(value):
                return self.evaluate(value)
            case ast.Yield(ast.expr() as value):
                self.names.setdefault("yield", []).append(self.evaluate(value))
            case ast.YieldFrom(value):
                self.names.setdefault("yield", []).extend(self.items(self.evaluate(value)))
        return Unknown("value")

    def test(self, node: ast.expr) -> bool:
        outer, value = self.node, self.evaluate(node)
        self.node = node
        try:
            return self.truth(value)
        finally:
            self.node = outer

    def look_up(self, name: str) -> Any:
        scope: Scope | None = self
        while scope and name not in scope.names:
            scope = scope.parent
        if scope is None:
            return Unknown(name, is_named=True, is_imported=True)
        value = scope.names[name]
        if isinstance(value, Unknown) and value.is_imported:
            return self.imported(value)
        return value.compute() if isinstance(value, Deferred) else value

    def _literal(self, node: ast.Constant) -> Located:
        if node not in self.file.literals:
            self.file.literals[node] = aligned(str(node.value), joined(self.file.stretches(node)))
        return self.file.literals[node]

    def _f_string(self, node: ast.JoinedStr) -> Located:
        builder, written = Builder(), self.file.stretches(node)
        if len(written) != 1 + 2 * sum(isinstance(part, ast.FormattedValue) for part in node.values):
            written = [standing_at(" ", self.position)] * (1 + 2 * len(node.values))
        at = 0
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                layout = str(self.evaluate(part.format_spec)) if part.format_spec else ""
                text = strings.formatted(self, self.evaluate(part.value), chr(max(part.conversion, 0)), layout)
                self.shell.budget.check_text(len(text))
                builder.fill(text, written[at + 1].position)
                at += 2
            elif isinstance(part, ast.Constant):
                builder.add(self.file.literals.setdefault(part, aligned(str(part.value), written[at])))
        return builder.built()

    def _spread(self, nodes: Sequence[ast.expr]) -> list[Any]:
        values = []
        for node in nodes:
            values += self.items(self.evaluate(node.value)) if isinstance(node, ast.Starred) else [self.evaluate(node)]
        return values

    def _keywords(self, keywords: Sequence[ast.keyword]) -> dict[str, Any]:
        values: dict[Any, Any] = {}
        for keyword in keywords:
            value = self.evaluate(keyword.value)
            library.update(self, values, {keyword.arg: value} if keyword.arg else value)
        # `**unknown` may hold any name.
        return {key if isinstance(key, str) else "**": value for key, value in values.items()}

    def _dict(self, keys: Sequence[ast.expr | None], values: Sequence[ast.expr]) -> dict[Any, Any]:
        entries: dict[Any, Any] = {}
        for key, value in zip(keys, values, strict=True):
            library.update(self, entries, {self.evaluate(key): self.evaluate(value)} if key else self.evaluate(value))
        return entries

    def _item(self, holder: Any, key: Any) -> Any:
        if isinstance(holder, Environ):
            return library.variable(
                self, key, Unknown(str(key)) if not self.shell.is_callers(str(key)) else None, holder, needed=True
            )
        if isinstance(holder, Unknown) or (isinstance(holder, str) and is_unknown(holder)):
            is_field = isinstance(key, str) and key.isidentifier() and not is_unknown(key)
            return Unknown(str(key), is_named=True) if is_field else Unknown(getattr(holder, "name", "value"))
        if isinstance(holder, dict) and not is_known(key) and key not in holder and is_known(list(holder)):
            return holder[self.choose(getattr(key, "name", "the key"), list(holder))]
        if (
            isinstance(key, int) and has_unknown_length(holder[: key + 1] if key >= 0 else holder[key:])
            if isinstance(holder, list)
            else False
        ):
            return Unknown("item")
        return holder[key]

    def combined(self, left: Any, operation: ast.operator, right: Any) -> Any:
        sides = (left, right)
        if isinstance(operation, ast.Add) and any(isinstance(side, str) for side in sides):
            return self.joined(sides)
        if isinstance(operation, ast.Add) and any(isinstance(side, (list, tuple)) for side in sides):
            return [*self.items(left), *self.items(right)]
        if isinstance(operation, ast.Mod) and isinstance(left, str):
            return strings.percent(self, self.text(left), right)
        if isinstance(operation, ast.Div) and any(isinstance(side, (PurePosixPath, str)) for side in sides):
            return PurePosixPath(*(str(self.text(side)) for side in sides))
        if isinstance(operation, ast.BitOr) and any(isinstance(side, dict) for side in sides):
            return library.update(self, library.update(self, {}, left), right)
        is_large = isinstance(operation, (ast.Pow, ast.LShift)) and abs(right) > 64
        if not all(isinstance(side, (int, float)) and abs(side) < _LARGEST for side in sides) or is_large:
            return Unknown("value")
        return _OPERATORS[type(operation)](left, right)

    def _either(self, operands: Sequence[ast.expr], *, stops_at: bool) -> Any:
        """`or` stops at a true operand, and `and` at a false one."""
        for operand in operands[:-1]:
            value, self.node = self.evaluate(operand), operand
            if self.truth(value) == stops_at:
                return value if stops_at or not isinstance(value, Unknown) else False
        return self.evaluate(operands[-1])

    def _compare(self, left: Any, operation: ast.cmpop, right: Any) -> bool:
        if isinstance(operation, (ast.NotEq, ast.IsNot, ast.NotIn)):
            with self.negated():
                return not self._compare(
                    left, {ast.NotIn: ast.In(), ast.IsNot: ast.Is()}.get(type(operation), ast.Eq()), right
                )
        if isinstance(operation, ast.Is) and isinstance(right, bool):
            return self.guess() if isinstance(left, Unknown) else left is right
        if isinstance(operation, (ast.Eq, ast.Is)):
            return self.equal(left, right)
        if isinstance(operation, ast.In):
            return self._contains(right, left)
        is_plain = is_known(left) and is_known(right)
        return bool(_OPERATORS[type(operation)](left, right)) if is_plain else self.guess()

    def _contains(self, holder: Any, value: Any) -> bool:
        if isinstance(holder, Environ):
            return self.truth(library.variable(self, value, None, holder))
        if isinstance(holder, str) and isinstance(value, str) and value in PLACEHOLDER.sub("\0", holder):
            return True
        if not isinstance(holder, (list, tuple, dict)):
            return False if is_known(holder) and is_known(value) else self.guess()
        if len(holder) > _MAX_ASKED and not is_known(value):
            return self.guess()
        return any(self.equal(value, item) for item in holder)

    def _rounds(self, loops: Sequence[ast.comprehension], is_many: bool = False) -> Iterator[bool]:
        """Binds a comprehension's names for each round. Yields whether the round stands for many."""
        if not loops:
            yield is_many
            return
        items = self.items(self.evaluate(loops[0].iter))
        names = [node.id for node in ast.walk(loops[0].target) if isinstance(node, ast.Name)]
        hidden = {name: self.names[name] for name in names if name in self.names}
        for item in items:
            self.assign(loops[0].target, item)
            with self.testing(matters=False, expected=True):
                is_kept = all(map(self.test, loops[0].ifs))
            if is_kept:
                yield from self._rounds(loops[1:], is_many or has_unknown_length([item]))
        for name in names:
            self.names.pop(name, None)
        self.names.update(hidden)


def _as_many(value: Any, is_many: bool) -> Any:
    return Unknown(value.name, is_many=True) if is_many and isinstance(value, Unknown) else value
