"""The dataclasses of a user's EasyR1 entry point, read by the extractor on top of the profile's."""

import ast
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from verlc.upstream.compose.sys_path import module_file
from verlc.upstream.compose.user_module import UnreadableCodeError, UserModule
from verlc.upstream.extract.classes import ClassReader
from verlc.upstream.extract.package import Package, Symbol
from verlc.upstream.profiles import Profile

_MOST_LINKS = 8


@lru_cache(maxsize=64)
def classes_of(module: UserModule, root: ast.expr, profile: Profile) -> Mapping[str, Any] | None:
    """Facts in the profile's form, with `root` as their root; None if a class cannot be found."""
    stock = profile.facts("dataclasses")
    project = _Project(module, stock)
    reader = ClassReader(project, stock["classes"])
    try:
        path = reader.describe(project.resolve(module.name, root))
    except (UnreadableCodeError, RecursionError):
        return None
    return {**stock, "classes": reader.classes, "root": path} if path and not project.unread else None


class _Project(Package):
    """The user's modules, found as they are imported. Upstream's classes are known only by their paths."""

    def __init__(self, entry: UserModule, stock: Mapping[str, Any]) -> None:
        self.modules = {}
        self.unread: dict[str, str] = {}
        self._read, self._sys_path, self._stock = {entry.name: entry}, entry.sys_path, stock

    def resolve(self, module: str, expression: ast.expr, links: int = _MOST_LINKS) -> Symbol | None:
        meanings = self._read[module].meanings(expression) if module in self._read and links else []
        if len(meanings) != 1:
            return None
        if isinstance(meaning := meanings[0], ast.ClassDef):
            return Symbol(module, meaning.name, meaning)
        if isinstance(meaning, ast.expr):
            return Symbol(module, "", ast.Assign([], meaning))
        return self._imported(meaning, links) if isinstance(meaning, str) else None

    def _imported(self, path: str, links: int) -> Symbol | None:
        path = self._stock["aliases"].get(path, path)
        origin, _, name = path.rpartition(".")
        if path in self._stock["classes"]:
            return Symbol(origin, name, ast.Pass())
        if origin not in self._read and (file := module_file(self._sys_path, origin)):
            self._read[origin] = UserModule(file, origin, self._sys_path)
        return self.resolve(origin, ast.Name(name), links - 1)
