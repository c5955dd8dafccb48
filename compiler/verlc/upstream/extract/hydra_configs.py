"""What Hydra goes by: config files, and the modules with a `@hydra.main` function."""

import ast
import json
import posixpath
import re
from typing import Any

from verlc.core.errors import InputError
from verlc.core.source import Source
from verlc.frontend.file_kinds import package_header
from verlc.frontend.yaml import YamlError, read_yaml
from verlc.upstream.extract.package import Package, last_name
from verlc.upstream.profiles.tree import PACKAGES

_MENTIONS_MAIN = re.compile(rb"hydra\.main|from hydra import")


def read_documents(package: Package, folder: str) -> dict[str, Any]:
    """Each YAML by the name that Hydra knows it by. The `_generated_` ones are dumps, and go stale in forks."""
    files = (file for file in package.files if file.startswith(f"{folder}/") and file.endswith(".yaml"))
    documents = {}
    for name, file in sorted((file[len(folder) + 1 : -len(".yaml")], file) for file in files):
        try:
            if "/_generated_" not in file:
                documents[name] = _read(Source.read(package.source / file))
        except YamlError as error:
            place = error.diagnostic.position
            package.unread[file] = f"is not valid YAML at line {place and place.line}: {error.diagnostic.message}"
        except InputError:
            package.unread[file] = "cannot be read as a UTF-8 config file"
    return documents


def targets_in(node: Any) -> set[str]:
    if not isinstance(node, dict):
        return set()
    own = {node["_target_"]} if isinstance(node.get("_target_"), str) else set()
    return own.union(*map(targets_in, node.values()))


def _read(source: Source) -> dict[str, Any]:
    # Through JSON, so that facts are the same fresh as stored.
    return {"package": package_header(source.text), "document": json.loads(json.dumps(read_yaml(source).data or {}))}


def find_entries(package: Package) -> dict[str, dict[str, str]]:
    entries = {}
    for module, file in package.modules.items():
        for node in ast.walk(package.tree(module)) if _MENTIONS_MAIN.search(package.content(module)) else ():
            for decorator in getattr(node, "decorator_list", ()):
                if entry := _entry(file, decorator):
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
