"""Closed sets of names: registries, enumerations, tables, `Literal` types, `if` chains and `__post_init__` lists.

Each is named by the dotted path of what holds it. The overlay says which config key draws on which.
"""

import ast
import re
from collections.abc import Iterator, Mapping
from typing import Any

from verlc.upstream.extract.package import Package, assigned_value, defined_name, last_name

_ALGORITHMS = (".core_algos", ".ppo.ray_trainer")
_TABLE_NAME = re.compile(r"_ROLLOUT_REGISTRY|LOGGERS|supported_backend|_ALLOWED_\w+|(?:HALF|B?FLOAT)_LIST")
_WORTH_PARSING = re.compile(rf"""register\w*\(\s*(?:["'A-Z]|model_type)|\(str, Enum\)|{_TABLE_NAME.pattern}""".encode())

# The name of a set, the module that defines it, and some of its members.
_Finding = tuple[str, str, list[str]]


def find_choices(package: Package, classes: Mapping[str, Any]) -> dict[str, Any]:
    findings = [finding for path in classes for finding in _in_config_class(package, path)]
    for module in package.modules:
        # What a recipe registers exists only once that recipe is imported.
        is_verl = module.startswith("verl.")
        if is_verl and (module.endswith(_ALGORITHMS) or _WORTH_PARSING.search(package.content(module))):
            findings += [*_registered(package, module), *_declared(module, module, package.tree(module).body)]
    choices: dict[str, Any] = {}
    for name, module, values in sorted(findings):
        if values:
            entry = choices.setdefault(name, {"file": package.file(module), "values": []})
            entry["values"] = sorted({*entry["values"], *values})
    return choices


def _registered(package: Package, module: str) -> Iterator[_Finding]:
    """`@register("name")` and `Registry.register("name", ...)`, filed under where the registry is defined."""
    for node in package.tree(module).body:
        for call in [node.value] if isinstance(node, ast.Expr) else getattr(node, "decorator_list", []):
            if not isinstance(call, ast.Call) or "register" not in last_name(call):
                continue
            owner = call.func.value if isinstance(call.func, ast.Attribute) else call.func
            if registry := package.resolve(module, call.func) or package.resolve(module, owner):
                yield registry.path, registry.module, _registered_names(package, module, call)


def _registered_names(package: Package, module: str, call: ast.Call) -> list[str]:
    named = [keyword.value for keyword in call.keywords if keyword.arg in ("name", "names", "backend")]
    argument = next(iter([*named, *call.args]), None)
    if isinstance(argument, ast.Call):
        return _registered_names(package, module, argument)
    if isinstance(argument, ast.Attribute) and (enumeration := package.resolve(module, argument.value)):
        members = (node for node in getattr(enumeration.node, "body", []) if defined_name(node) == argument.attr)
        return [text for member in members for text in _strings(assigned_value(member))]
    return _strings(argument)


def _declared(module: str, owner: str, body: list[ast.stmt]) -> Iterator[_Finding]:
    for node in body:
        name = defined_name(node) or ""
        if isinstance(node, ast.ClassDef) and [last_name(base) for base in node.bases] == ["str", "Enum"]:
            yield f"{owner}.{name}", module, [text for line in node.body for text in _strings(assigned_value(line))]
        elif isinstance(node, ast.ClassDef):
            yield from _declared(module, f"{owner}.{name}", node.body)
        elif isinstance(node, ast.FunctionDef) and module.endswith(_ALGORITHMS):
            for parameter in node.args.args:
                names = _literal_type(parameter.annotation) or _branched_on(node, parameter.arg)
                yield f"{owner}.{name}.{parameter.arg}", module, names
        elif _TABLE_NAME.fullmatch(name):
            # The spellings of each precision are listed apart, and only make sense as one set.
            yield owner if name.endswith("_LIST") else f"{owner}.{name}", module, _strings(assigned_value(node))


def _in_config_class(package: Package, path: str) -> Iterator[_Finding]:
    if (symbol := package.locate(path)) is None:
        return
    for node in getattr(symbol.node, "body", []):
        if isinstance(node, ast.AnnAssign):
            yield f"{path}.{defined_name(node)}", symbol.module, _literal_type(node.annotation)
        elif defined_name(node) == "__post_init__":
            for field, values in _demanded(node):
                yield f"{path}.{field}", symbol.module, values


def _demanded(function: ast.stmt) -> Iterator[tuple[str, list[str]]]:
    """The fields in `assert self.x in [...]`, `assert self.x == "..."` and `if self.x not in [...]: raise`."""
    local = {defined_name(node): assigned_value(node) for node in ast.walk(function) if isinstance(node, ast.Assign)}
    for node in getattr(function, "body", []):
        match node:
            case (
                ast.Assert(test=ast.Compare(left, [ast.In() | ast.Eq()], [allowed]))
                | ast.If(test=ast.Compare(left, [ast.NotIn()], [allowed]), body=[ast.Raise()])
            ) if ast.unparse(left).startswith("self."):
                yield last_name(left), _strings(local.get(last_name(allowed), allowed))


def _branched_on(function: ast.FunctionDef, parameter: str) -> list[str]:
    """The names in a chain of `if parameter == "..."` that raises when none matches."""
    names: list[str] = []
    rest: list[ast.stmt] = []
    for position, statement in enumerate(function.body):
        branch = [statement]
        while len(branch) == 1 and isinstance(branch[0], ast.If) and (found := _tested(branch[0].test, parameter)):
            names += found
            branch = branch[0].orelse
            rest = branch or function.body[position + 1 :]
    return names if rest and isinstance(rest[0], ast.Raise) else []


def _tested(test: ast.expr, parameter: str) -> list[str]:
    match test:
        case ast.Compare(ast.Name(name), [ast.Eq() | ast.In()], [allowed]) if name == parameter:
            return _strings(allowed)
        case ast.BoolOp(ast.Or(), alternatives):
            return [name for alternative in alternatives for name in _tested(alternative, parameter)]
    return []


def _literal_type(annotation: ast.expr | None) -> list[str]:
    if isinstance(annotation, ast.Subscript) and last_name(annotation.value) == "Literal":
        return _strings(annotation.slice)
    return []


def _strings(node: ast.expr | None) -> list[str]:
    """A string, a collection's strings or a map's keys. A compound key goes by its first part."""
    if isinstance(node, ast.Constant):
        return [node.value] if isinstance(node.value, str) else []
    items = node.keys if isinstance(node, ast.Dict) else getattr(node, "elts", [])
    return [text for item in items for text in _strings(item)[:1]]
