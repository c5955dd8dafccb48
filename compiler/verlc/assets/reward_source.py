"""What a reward file's syntax tree says for certain. The file is never imported."""

import ast
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal

from verlc.assets.quoting import quoted
from verlc.assets.reading import CannotTellError, read_whole
from verlc.core.caching import per_run
from verlc.core.source import MAX_FILE_BYTES

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
RewardType = Literal["batch", "sequential"]

VERL_KEYWORDS = ("data_source", "solution_str", "ground_truth", "extra_info")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_MAKES_NAMES = ("globals", "vars", "locals", "exec", "setattr", "modules")
_ALARM_PARAMETERS = {"parse": "parsing_timeout", "verify": "timeout_seconds"}
"""The functions of math-verify that set an alarm, each with the parameter that turns it off."""
_OTHER_PROCESSES = {"multiprocessing", "concurrent", "ray", "pebble", "joblib"}


class RewardSource:
    def __init__(self, tree: ast.Module) -> None:
        self.tree = tree
        self.bindings: dict[str, list[ast.AST]] = {}
        """For each name at the top level, the nodes that bind it."""
        for node in _in_scope(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                name = node.name
            elif isinstance(node, ast.alias):
                name = node.asname or node.name.partition(".")[0]
            elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                name = node.id
            else:
                continue
            self.bindings.setdefault(name, []).append(node)

    @property
    def functions(self) -> list[str]:
        return [name for name, nodes in self.bindings.items() if isinstance(nodes[-1], FunctionNode)]

    def lacks(self, name: str) -> bool:
        """Whether it is certain that the file does not define the name."""
        if self.bindings.keys() & {name, "*", "__getattr__"}:
            return False
        return not any(
            (isinstance(node, ast.Global) and name in node.names)
            or getattr(node, "id", getattr(node, "attr", None)) in _MAKES_NAMES
            for node in ast.walk(self.tree)
        )

    def function(self, name: str) -> FunctionNode:
        """The plain function that the name is certain to mean."""
        nodes = self.bindings.get(name, [])
        node = nodes[0] if len(nodes) == 1 else None
        is_replaceable = node and any(_line(star) > _line(node) for star in self.bindings.get("*", ()))
        if not isinstance(node, FunctionNode) or node.decorator_list or is_replaceable:
            raise CannotTellError
        return node

    def constant(self, name: str, default: object) -> object:
        if self.lacks(name):
            return default
        targets = self.bindings.get(name)
        for statement in self.tree.body:
            match statement:
                case (
                    ast.Assign(targets=[bound], value=ast.Constant(value=value))
                    | ast.AnnAssign(target=bound, value=ast.Constant(value=value))
                ) if targets == [bound]:
                    return value
        raise CannotTellError

    def alarm_calls(self, function: FunctionNode) -> Iterator[tuple[ast.Call, str]]:
        """The calls of math-verify that the function reaches and that keep their timeout, with its parameter."""
        imports = dict(_imports(self.tree))
        if _OTHER_PROCESSES & {origin.partition(".")[0] for origin in imports.values()}:
            return
        reached = [function]
        for caller in reached:
            for call in (node for node in ast.walk(caller) if isinstance(node, ast.Call)):
                first, dot, rest = ast.unparse(call.func).partition(".")
                own = self.bindings.get(first, ())
                reached += [node for node in own if isinstance(node, FunctionNode) and node not in reached]
                origin = (imports.get(first, "") + dot + rest).split(".")
                parameter = _ALARM_PARAMETERS.get(origin[-1]) if origin[0] == "math_verify" else None
                if parameter and not {parameter, None} & {keyword.arg for keyword in call.keywords}:
                    yield call, parameter


def _imports(tree: ast.Module) -> Iterator[tuple[str, str]]:
    """Each imported name, with its full name."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{'.' * node.level}{node.module or ''}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((alias.asname or alias.name, prefix + alias.name) for alias in node.names)


@per_run
def read_reward_source(path: Path) -> RewardSource:
    """Raises SyntaxError as Python would."""
    content = read_whole(path, MAX_FILE_BYTES)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return RewardSource(ast.parse(content))
    except (ValueError, RecursionError, MemoryError):
        raise CannotTellError from None


def _line(node: ast.AST) -> int:
    return getattr(node, "lineno", 0)


def _in_scope(scope: ast.AST) -> Iterator[ast.AST]:
    """The nodes of one scope, without the insides of those nested in it."""
    pending = list(ast.iter_child_nodes(scope))[::-1]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _SCOPES):
            pending += list(ast.iter_child_nodes(node))[::-1]


def parameters(function: FunctionNode) -> list[str]:
    return [argument.arg for argument in (*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs)]


def call_fault(function: FunctionNode, positions: int, keywords: Collection[str]) -> tuple[str, list[str]] | None:
    """Why Python would refuse the call, and the names at fault."""
    arguments = function.args
    ordered = [argument.arg for argument in (*arguments.posonlyargs, *arguments.args)]
    by_name = {argument.arg for argument in (*arguments.args, *arguments.kwonlyargs)}
    if len(ordered) < positions and not arguments.vararg:
        return f"takes only {len(ordered)} by position", []
    if twice := [name for name in ordered[:positions] if name in keywords and name in by_name]:
        return f"would get {quoted(*twice)} twice", twice
    if not arguments.kwarg and (refused := [name for name in keywords if name not in by_name]):
        return f"does not take {quoted(*refused)}", refused
    required = ordered[positions : len(ordered) - len(arguments.defaults)]
    required += [each.arg for each, given in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True) if not given]
    if absent := [name for name in required if name not in keywords or name not in by_name]:
        return f"also needs {quoted(*absent)}", absent
    return None


def returned(function: FunctionNode) -> list[ast.expr]:
    return [node.value for node in _in_scope(function) if isinstance(node, ast.Return) and node.value]


def reward_type_of(function: FunctionNode) -> RewardType | None:
    """Whether it is written for a list of samples or for one, if all the signs agree."""
    sample = next(iter(parameters(function)), None)
    signs: set[RewardType | None] = set()
    for node in _in_scope(function):
        match node:
            case ast.Return(value=ast.List() | ast.ListComp()):
                signs.add("batch")
            case ast.Return(value=ast.Dict()):
                signs.add("sequential")
            case ast.For(iter=ast.Name(id=name)) | ast.comprehension(iter=ast.Name(id=name)) if name == sample:
                signs.add("batch")
            case (
                ast.Subscript(value=ast.Name(id=name), slice=ast.Constant(value=str()))
                | ast.Attribute(value=ast.Name(id=name), attr="get")
            ) if name == sample:
                signs.add("sequential")
            case ast.Name(id=name, ctx=ast.Store()) if name == sample:
                signs.add(None)
    return signs.pop() if len(signs) == 1 else None


def results(function: FunctionNode) -> Iterator[ast.expr]:
    """The expressions for one sample's result: returned alone, in a list, or appended to a list that is returned."""
    lists = set()
    for value in returned(function):
        if isinstance(value, ast.Name):
            lists.add(value.id)
        else:
            yield value.elt if isinstance(value, ast.ListComp) else value
    nodes = list(_in_scope(function))
    # Items may be completed after they are appended.
    if not any(isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store) for node in nodes):
        for node in nodes:
            match node:
                case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="append"), args=[item]) if name in lists:
                    yield item


def literal_keys(result: ast.expr) -> list[object] | None:
    if isinstance(result, ast.Dict) and all(isinstance(key, ast.Constant) for key in result.keys):
        return [key.value for key in result.keys if isinstance(key, ast.Constant)]
    return None


def is_number(result: ast.expr) -> bool:
    match result:
        case ast.Constant(value=int() | float()) | ast.Call(func=ast.Name(id="float" | "int")):
            return True
        case ast.IfExp(body=one, orelse=other):
            return is_number(one) and is_number(other)
    return False
