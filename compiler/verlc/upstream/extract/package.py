"""A Python package as syntax trees, with names followed through its imports."""

import ast
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from verlc.core.trees import key_and_sections
from verlc.upstream.profiles.tree import source_files

PARSE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError)


class Symbol(NamedTuple):
    """A class, function or assignment at the top level of a module."""

    module: str
    name: str
    node: ast.stmt

    @property
    def path(self) -> str:
        return f"{self.module}.{self.name}"


class Package:
    """The `verl` package in a folder, with the recipes beside it. Modules are parsed on first use."""

    def __init__(self, source: Path) -> None:
        self.source = source
        files = source_files(source)
        self.files = [file for file in files if files[file]]
        # What is wrong with each file or folder that was needed and could not be read.
        self.unread = {folder: "cannot be listed" for folder in files if not files[folder]}
        # Sorted so that a package hides a module of the same name.
        code = sorted((file for file in self.files if file.endswith(".py")), key=lambda file: "/__init__." in file)
        self.modules = dict(sorted({_module_name(file): file for file in code}.items()))
        self._trees: dict[str, ast.Module] = {}
        self._bound: dict[str, list[tuple[str, ast.stmt | str]]] = {}

    def file(self, module: str) -> str:
        return self.modules.get(module, module)

    def importable(self) -> list[str]:
        """Every module and package, with the folders that are packages without an `__init__.py`."""
        return sorted({name for module in self.modules for name in key_and_sections(module)})

    def content(self, module: str) -> bytes:
        try:
            return (self.source / self.modules[module]).read_bytes()
        except OSError as error:
            self.unread[self.file(module)] = f"cannot be read: {error.strerror}"
            return b""

    def tree(self, module: str) -> ast.Module:
        """A module's syntax. One that does not parse is noted in `unread`, and taken as empty."""
        if module not in self._trees:
            try:
                self._trees[module] = parse(self.content(module))
            except PARSE_ERRORS as error:
                line = getattr(error, "lineno", None)
                self.unread[self.file(module)] = "is not valid Python" + (f" at line {line}" if line else "")
                self._trees[module] = ast.Module([], [])
        return self._trees[module]

    def classes(self, module: str) -> list[Symbol]:
        return [Symbol(module, name, node) for name, node in self._bindings(module) if isinstance(node, ast.ClassDef)]

    def locate(self, path: str) -> Symbol | None:
        """What a dotted import path names."""
        module, _, name = path.rpartition(".")
        return self.lookup(module, name)

    def resolve(self, module: str, expression: ast.expr) -> Symbol | None:
        """What a name, or `submodule.name`, means inside a module."""
        if isinstance(expression, ast.Name):
            return self.lookup(module, expression.id)
        if isinstance(expression, ast.Attribute):
            owner = ast.unparse(expression.value)
            paths = (path for name, path in self._bindings(module) if name == owner and isinstance(path, str))
            return self.lookup(next(paths, owner), expression.attr)
        return None

    def lookup(self, module: str, name: str, visited: frozenset[tuple[str, str]] = frozenset()) -> Symbol | None:
        """The definition that `name` is last bound to in a module, or None if it lies outside the package."""
        if (module, name) in visited:
            return None
        visited |= {(module, name)}
        for bound, meaning in reversed(self._bindings(module)):
            if bound == name and not isinstance(meaning, str):
                return Symbol(module, name, meaning)
            if bound in (name, "*"):
                origin, _, imported = str(meaning).rpartition(".")
                if bound == name:
                    return self.lookup(origin, imported, visited)
                if self._exports(origin, name) and (found := self.lookup(origin, name, visited)):
                    return found
        return None

    def _exports(self, module: str, name: str) -> bool:
        """Whether `import *` may bring in a name. An `__all__` that is computed is taken to allow it."""
        for bound, node in self._bindings(module):
            if bound == "__all__" and isinstance(value := assigned_value(node), ast.List | ast.Tuple):
                return any(isinstance(item, ast.Constant) and item.value == name for item in value.elts)
        return not name.startswith("_")

    def _bindings(self, module: str) -> list[tuple[str, ast.stmt | str]]:
        """Each name at the top level, in order, with its definition or the path that it is imported from."""
        if module in self.modules and module not in self._bound:
            bound = self._bound[module] = []
            for node in unconditional(self.tree(module).body):
                if name := defined_name(node):
                    bound.append((name, node))
                bound += imported_names(node, module, self.modules[module].endswith("/__init__.py"))
        return self._bound.get(module, [])


def imported_names(node: ast.AST, module: str, is_package: bool) -> Iterator[tuple[str, str]]:
    """Each name that an import inside `module` binds, with its absolute dotted path. A star counts as a name."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            path = alias.name if alias.asname else alias.name.partition(".")[0]
            yield alias.asname or path, path
    elif isinstance(node, ast.ImportFrom):
        parts = module.split(".")
        above = parts[: len(parts) - node.level + is_package] if node.level else []
        origin = ".".join([*above, *filter(None, [node.module])])
        yield from ((alias.asname or alias.name, f"{origin}.{alias.name}") for alias in node.names)


def defined_name(node: ast.stmt) -> str | None:
    if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        return node.name
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
    return target.id if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(target, ast.Name) else None


def assigned_value(node: object) -> ast.expr | None:
    return node.value if isinstance(node, ast.Assign | ast.AnnAssign) else None


def last_name(expression: ast.expr) -> str:
    """`field` for `field`, `dataclasses.field` and `field(...)`."""
    if isinstance(expression, ast.Call):
        return last_name(expression.func)
    return expression.attr if isinstance(expression, ast.Attribute) else getattr(expression, "id", "")


def unconditional(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Statements with `if` and `try` opened up, since imports are often guarded."""
    for node in body:
        if isinstance(node, ast.If | ast.Try):
            yield from unconditional([*node.orelse, *node.body])
        else:
            yield node


def _module_name(file: str) -> str:
    return file.removesuffix(".py").replace("/", ".").removesuffix(".__init__")


def parse(content: bytes) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Invalid escapes in upstream's strings are not the user's concern.
        return ast.parse(content)
