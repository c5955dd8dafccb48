"""Entry points: the modules with a `@hydra.main` function, and where each looks for its config."""

import ast
import posixpath
import re

from verlc.upstream.extract.package import Package, last_name
from verlc.upstream.profiles.tree import PACKAGES

_MENTIONS_MAIN = re.compile(rb"hydra\.main|from hydra import")


def find_entries(package: Package) -> dict[str, dict[str, str]]:
    entries = {}
    for module in package.modules:
        if not _MENTIONS_MAIN.search(package.content(module)):
            continue
        for node in ast.walk(package.tree(module)):
            for decorator in getattr(node, "decorator_list", ()):
                if entry := _entry(package.file(module), decorator):
                    entries[module] = entry
    return entries


def _entry(file: str, decorator: ast.expr) -> dict[str, str] | None:
    if not isinstance(decorator, ast.Call) or last_name(decorator) != "main":
        return None
    given = dict(zip(("config_path", "config_name"), decorator.args, strict=False))
    given |= {keyword.arg: keyword.value for keyword in decorator.keywords if keyword.arg}
    path, name = (getattr(given.get(part), "value", None) for part in ("config_path", "config_name"))
    if not isinstance(path, str) or not isinstance(name, str):
        return None
    folder = posixpath.normpath(posixpath.join(posixpath.dirname(file), path))
    if folder.split("/")[0] not in PACKAGES:
        return None
    return {"config_folder": folder, "config_name": name.removesuffix(".yaml")}
