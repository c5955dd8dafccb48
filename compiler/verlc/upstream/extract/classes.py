"""Config dataclasses: their fields, types and defaults, and the paths that import them."""

import ast
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from verlc.core.trees import MISSING, key_and_sections
from verlc.upstream.extract.package import Package, Symbol, assigned_value, last_name

USUAL_ROOT = "verl.trainer.config.PPOConfig"

_FIELDLESS = {"ABC", "Generic", "Mapping", "MutableMapping", "Protocol", "dict", "object"}
_EMPTY: dict[str, Callable[[], Any]] = {"dict": dict, "list": list, "set": list, "tuple": list}
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}


def structured_root(package: Package) -> Symbol | None:
    """The class that EasyR1's entry point hands to `OmegaConf.structured`."""
    module = "verl.trainer.main"
    for node in ast.walk(package.tree(module)) if module in package.modules else ():
        if isinstance(node, ast.Call) and last_name(node) == "structured" and node.args:
            schema = node.args[0]
            if found := package.resolve(module, schema.func if isinstance(schema, ast.Call) else schema):
                return found
    return package.locate(USUAL_ROOT)


def describe_classes(package: Package, seeds: Iterable[Symbol]) -> dict[str, Any]:
    """The dataclasses among `seeds`, with all those that they inherit from or hold."""
    reader = ClassReader(package, {})
    for symbol in seeds:
        reader.describe(symbol)
    classes = dict(sorted(reader.classes.items()))
    return {"classes": classes, "aliases": _aliases(package, classes)}


class ClassReader:
    def __init__(self, package: Package, known: Mapping[str, Any]) -> None:
        self.package, self.classes = package, dict(known)

    def describe(self, symbol: Symbol | None) -> str | None:
        """Record a dataclass and return its path. Anything else gives None."""
        if symbol and isinstance(alias := assigned_value(symbol.node), ast.Name | ast.Attribute):
            symbol = self.package.resolve(symbol.module, alias)
        if symbol and symbol.path in self.classes:
            return symbol.path
        if symbol is None or not isinstance(node := symbol.node, ast.ClassDef):
            return None
        # Entered before its parts are read, since a class may refer to itself.
        fields: dict[str, Any] = {}
        bases: list[str] = []
        self.classes[symbol.path] = {"file": self.package.file(symbol.module), "bases": bases, "fields": fields}
        bases += filter(None, (self._dataclass(symbol.module, base) for base in node.bases))
        for base in reversed(bases):
            fields.update(self.classes[base]["fields"])
        if any(last_name(decorator) == "dataclass" for decorator in node.decorator_list):
            self._note_unseen_bases(symbol, node)
            for statement in node.body:
                if isinstance(statement, ast.AnnAssign) and "ClassVar" not in ast.unparse(statement.annotation):
                    fields[ast.unparse(statement.target)] = self._field(symbol.module, statement)
        elif not bases:
            del self.classes[symbol.path]
            return None
        return symbol.path

    def _note_unseen_bases(self, symbol: Symbol, node: ast.ClassDef) -> None:
        for base in node.bases:
            base = base.value if isinstance(base, ast.Subscript) else base
            if last_name(base) not in _FIELDLESS and self.package.resolve(symbol.module, base) in (None, symbol):
                problem = f"derives `{symbol.name}` from `{last_name(base)}`, whose fields cannot be found"
                self.package.unread.setdefault(self.package.file(symbol.module), problem)

    def _dataclass(self, module: str, expression: ast.expr) -> str | None:
        return self.describe(self.package.resolve(module, expression))

    def _field(self, module: str, statement: ast.AnnAssign) -> dict[str, Any]:
        field: dict[str, Any] = {"type": ast.unparse(statement.annotation)}
        if held := self._dataclass(module, _without_optional(statement.annotation)):
            field["class"] = held
        value = statement.value
        if not isinstance(value, ast.Call) or last_name(value) != "field":
            return field | self._default(module, value)
        options = {keyword.arg: keyword.value for keyword in value.keywords}
        field |= self._default(module, options.get("default"))
        if factory := options.get("default_factory"):
            made = factory.body if isinstance(factory, ast.Lambda) else ast.Call(factory, [], [])
            field |= self._default(module, made)
        if getattr(options.get("init"), "value", True) is False:
            field["init"] = False
        return field

    def _default(self, module: str, value: ast.expr | None) -> dict[str, Any]:
        """`default` for plain data, `factory` for a dataclass with its own defaults, else the `expression`."""
        if value is None:
            return {}
        if isinstance(value, ast.Call) and not value.args and not value.keywords:
            if last_name(value) in _EMPTY:
                return {"default": _EMPTY[last_name(value)]()}
            if made := self._dataclass(module, value.func):
                return {"factory": made}
        try:
            return {"default": self._evaluate(module, value)}
        except (ValueError, TypeError, RecursionError):
            return {"expression": ast.unparse(value)}

    def _evaluate(self, module: str, node: ast.expr) -> Any:
        if last_name(node) == "MISSING":
            return MISSING
        if isinstance(node, ast.List | ast.Tuple | ast.Set):
            return [self._evaluate(module, item) for item in node.elts]
        if isinstance(node, ast.Dict) and all(node.keys):
            keys = (str(self._evaluate(module, key)) for key in node.keys if key)
            return dict(zip(keys, (self._evaluate(module, item) for item in node.values), strict=True))
        if isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
            operands = [self._evaluate(module, operand) for operand in (node.left, node.right)]
            if all(isinstance(operand, int | float) for operand in operands):
                return _ARITHMETIC[type(node.op)](*operands)
        if (constant := self.package.resolve(module, node)) and (value := assigned_value(constant.node)):
            return self._evaluate(constant.module, value)
        literal = ast.literal_eval(node)
        if not isinstance(literal, str | int | float | None):
            raise TypeError(literal)
        return literal


def _without_optional(annotation: ast.expr) -> ast.expr:
    if isinstance(annotation, ast.Constant) and str(annotation.value).isidentifier():
        return ast.Name(str(annotation.value))
    if isinstance(annotation, ast.Subscript) and last_name(annotation.value) == "Optional":
        return _without_optional(annotation.slice)
    if isinstance(annotation, ast.BinOp) and ast.unparse(annotation.right) == "None":
        return annotation.left
    return annotation


def _aliases(package: Package, classes: Iterable[str]) -> dict[str, str]:
    """Every path to each class through the modules that define config classes and the packages above them."""
    modules = {module for path in classes for module in key_and_sections(path.rpartition(".")[0])}
    names = {path.rpartition(".")[2] for path in classes}
    found = {f"{module}.{name}": package.lookup(module, name) for module in modules for name in names}
    return {alias: symbol.path for alias in sorted(found) if (symbol := found[alias]) and symbol.path in classes}
