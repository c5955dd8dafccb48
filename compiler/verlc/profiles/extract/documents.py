"""verl's Hydra config files."""

import re
from pathlib import Path
from typing import Any

from verlc.read.yaml import read_yaml
from verlc.source import Source

_PACKAGE_HEADER = re.compile(r"\A(?:[ \t]*(?:#[ \t]*@.*)?\n)*?[ \t]*#[ \t]*@package[ \t]+(\S+)")


def read_documents(folder: Path) -> dict[str, Any]:
    """Each YAML by the name that Hydra knows it by. The `_generated_` ones are dumps, and go stale in forks."""
    files = {path.relative_to(folder).with_suffix("").as_posix(): path for path in folder.rglob("*.yaml")}
    return {name: _read(files[name]) for name in sorted(files) if not files[name].name.startswith("_generated_")}


def targets_in(node: Any) -> set[str]:
    if not isinstance(node, dict):
        return set()
    own = {node["_target_"]} if isinstance(node.get("_target_"), str) else set()
    return own.union(*map(targets_in, node.values()))


def _read(path: Path) -> dict[str, Any]:
    source = Source.read(path)
    header = _PACKAGE_HEADER.match(source.text.replace("\r\n", "\n"))
    return {"package": header and header[1], "document": read_yaml(source).data or {}}
