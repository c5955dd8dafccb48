"""What the source of a project's losses, estimators and dataset classes says. Nothing is imported."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from verlc.assets.reading import CannotTellError
from verlc.assets.reward_source import RewardSource, parameters, read_reward_source
from verlc.core.caching import per_run
from verlc.frontend.project import text_of
from verlc.upstream.compose.sys_path import SysPath, module_file

Definition = ast.FunctionDef | ast.ClassDef
_REGISTRIES = "verl/trainer/ppo/core_algos.py"


def source_of(file: Path) -> RewardSource:
    """Empty if the file cannot be read as Python."""
    try:
        return read_reward_source(file)
    except (CannotTellError, SyntaxError, OSError):
        return RewardSource(ast.Module([], []))


@dataclass(frozen=True)
class OwnDefinition:
    file: Path
    node: Definition
    sys_path: SysPath = ()
    alias: str | None = None
    """The constant or the member of an enumeration that holds its registered name."""

    @cached_property
    def parts(self) -> list["OwnDefinition"]:
        """Itself, and the project's functions and classes that it uses."""
        found = {self.node: self}
        waiting = [self]
        while waiting:
            for other in waiting.pop()._used():
                if other.node not in found:
                    found[other.node] = other
                    waiting.append(other)
        return list(found.values())

    @cached_property
    def names(self) -> set[str]:
        """The attributes and strings in its parts, among which are the keys that it reads."""
        return {name for part in self.parts for name in _attributes_and_strings(part.node)}

    @property
    def arguments(self) -> dict[str, bool]:
        """Each parameter, with whether it is required."""
        if not isinstance(self.node, ast.FunctionDef):
            return {}
        given = self.node.args
        ordered = [each.arg for each in (*given.posonlyargs, *given.args)]
        required = ordered[: len(ordered) - len(given.defaults)]
        required += [each.arg for each, default in zip(given.kwonlyargs, given.kw_defaults, strict=True) if not default]
        return {name: name in required for name in parameters(self.node)}

    @property
    def keywords(self) -> set[str]:
        """The names that it takes out of its `**kwargs`."""
        rest = self.node.args.kwarg if isinstance(self.node, ast.FunctionDef) else None
        found = set()
        for node in ast.walk(self.node) if rest else ():
            match node:
                case (
                    ast.Subscript(value=ast.Name(id=name), slice=ast.Constant(value=str(key)))
                    | ast.Call(func=ast.Attribute(value=ast.Name(id=name)), args=[ast.Constant(value=str(key)), *_])
                ) if rest and name == rest.arg:
                    found.add(key)
        return found

    def holds(self, file: Path, line: int) -> bool:
        return any(part.file == file and part.node.lineno <= line <= (part.node.end_lineno or 0) for part in self.parts)

    def _used(self) -> Iterator["OwnDefinition"]:
        for node in ast.walk(self.node):
            match node:
                case ast.Name(id=name):
                    yield from filter(None, [definition_in(self.file, name, self.sys_path)])
                case ast.Attribute(value=ast.Name(id=module), attr=name):
                    for file, _ in _imports_of(self.file, module, self.sys_path, is_module=True):
                        yield from filter(None, [definition_in(file, name, self.sys_path)])


def definition_in(file: Path, name: str, sys_path: SysPath = (), depth: int = 0) -> OwnDefinition | None:
    """The function or class that a name means in a file, if the project defines it."""
    node = source_of(file).bindings.get(name, [None])[-1]
    if isinstance(node, Definition):
        return OwnDefinition(file, node, sys_path)
    origins = _imports_of(file, name, sys_path) if isinstance(node, ast.alias) and depth < 5 else ()
    return next((definition_in(other, its_name, sys_path, depth + 1) for other, its_name in origins), None)


def _imports_of(file: Path, name: str, sys_path: SysPath, is_module: bool = False) -> Iterator[tuple[Path, str]]:
    """The project's file that an imported name comes from, with its name there."""
    for statement in source_of(file).tree.body:
        for alias in statement.names if isinstance(statement, ast.Import | ast.ImportFrom) else ():
            if (alias.asname or alias.name) != name:
                continue
            package, level = getattr(statement, "module", None) or "", getattr(statement, "level", 0)
            module = f"{package}.{alias.name}".lstrip(".") if is_module else package
            roots = tuple(map(str, file.parents[level - 1 : level])) if level else (*sys_path, str(file.parent))
            if (level or module.partition(".")[0] != "verl") and (found := module_file(roots, module or "__init__")):
                yield found, alias.name


@per_run
def registered_in(file: Path, decorator: str, sys_path: SysPath) -> list[tuple[str, OwnDefinition]]:
    """Each function that the file adds to one of verl's registries, with its name there."""
    return list(_registrations(file, decorator, sys_path)) if decorator in text_of(file) else []


def _registrations(file: Path, decorator: str, sys_path: SysPath) -> Iterator[tuple[str, OwnDefinition]]:
    source = source_of(file)
    # A copy of verl's module has registries of its own, which verl never reads.
    if decorator in source.functions and not file.as_posix().endswith(_REGISTRIES):
        return
    for node in ast.walk(source.tree):
        match node:
            case ast.FunctionDef(name=function, decorator_list=calls) if node in source.bindings.get(function, ()):
                pass
            case ast.Call(func=ast.Call() as call, args=[ast.Name(id=function)]):
                calls = [call]
            case _:
                continue
        for each in calls:
            if isinstance(each, ast.Call) and _last_name(each.func) == decorator:
                given = next(iter([*each.args, *(keyword.value for keyword in each.keywords)]), None)
                name, found = _text_of(given, file, sys_path), definition_in(file, function, sys_path)
                if name and found:
                    yield name, OwnDefinition(found.file, found.node, sys_path, _last_name(given))


def _last_name(node: ast.AST | None) -> str | None:
    return getattr(node, "id", getattr(node, "attr", None))


def _text_of(node: ast.AST | None, file: Path, sys_path: SysPath) -> str | None:
    """A literal's, a constant's, or that of an enumeration's member."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.Name(id=name):
            places = [(file, name), *_imports_of(file, name, sys_path)]
            return next(filter(None, (_assigned(source_of(each).tree, its) for each, its in places)), None)
        case ast.Attribute(value=ast.Name(id=owner), attr=member):
            enumeration = definition_in(file, owner, sys_path)
            return (enumeration and _assigned(enumeration.node, member)) or member.lower()
    return None


def _assigned(scope: ast.Module | Definition, name: str) -> str | None:
    for statement in scope.body:
        match statement:
            case (
                ast.Assign(targets=[ast.Name(id=target)], value=ast.Constant(value=str(text)))
                | ast.AnnAssign(target=ast.Name(id=target), value=ast.Constant(value=str(text)))
            ) if target == name:
                return text
    return None


def _attributes_and_strings(scope: ast.AST) -> Iterator[str]:
    for node in ast.walk(scope):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def branches_on(file: Path, names: set[str]) -> Iterator[int]:
    """The lines where the file does something of its own for one of these names. Choosing a critic does not count."""
    for node in ast.walk(source_of(file).tree):
        if isinstance(node, ast.If | ast.IfExp):
            tested = {*_attributes_and_strings(node.test), *map(_last_name, ast.walk(node.test))}
            if tested & names and not (isinstance(node, ast.If) and all(map(_is_a_check, node.body))):
                yield node.lineno


def _is_a_check(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign(targets=[target]):
            return _last_name(target) == "use_critic"
        case ast.Return(value=ast.Constant()) | ast.Raise() | ast.Assert() | ast.Pass():
            return True
    return False


def offered_by_callers(file: Path, lookup: str) -> Iterator[tuple[str, int]]:
    """The keywords and strings, with their lines, of the functions that take a function from a registry."""
    for function in ast.walk(source_of(file).tree):
        nodes = list(ast.walk(function)) if isinstance(function, ast.FunctionDef) else []
        if any(isinstance(node, ast.Call) and _last_name(node.func) == lookup for node in nodes):
            for node in nodes:
                if isinstance(node, ast.keyword | ast.Constant):
                    yield str(node.arg if isinstance(node, ast.keyword) else node.value), node.lineno


def only_defines(file: Path) -> bool:
    """Whether importing the file does nothing but define and register things."""

    def is_inert(statement: ast.stmt) -> bool:
        match statement:
            case ast.Assign(targets=[ast.Name()]) | ast.AnnAssign(target=ast.Name()) | ast.Expr(value=ast.Constant()):
                return True
            case ast.Expr(value=ast.Call(func=ast.Call(func=called) | called)):
                return _last_name(called) in ("register_policy_loss", "register_adv_est", "print")
            case ast.If(test=test):
                return "__main__" in _attributes_and_strings(test) or _last_name(test) == "TYPE_CHECKING"
        return isinstance(statement, Definition | ast.Import | ast.ImportFrom)

    return all(map(is_inert, source_of(file).tree.body))
