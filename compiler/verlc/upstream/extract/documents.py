"""verl's Hydra config files."""

import json
import re
from typing import Any

from verlc.core.errors import InputError
from verlc.core.source import Source
from verlc.frontend.yaml import YamlError, read_yaml
from verlc.upstream.extract.package import Package

_PACKAGE_HEADER = re.compile(r"\A(?:[ \t]*(?:#[ \t]*@.*)?\n)*?[ \t]*#[ \t]*@package[ \t]+(\S+)")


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
            package.gaps[file] = f"is not valid YAML at line {place and place.line}: {error.diagnostic.message}"
        except InputError:
            package.gaps[file] = "cannot be read as a UTF-8 config file"
    return documents


def targets_in(node: Any) -> set[str]:
    if not isinstance(node, dict):
        return set()
    own = {node["_target_"]} if isinstance(node.get("_target_"), str) else set()
    return own.union(*map(targets_in, node.values()))


def _read(source: Source) -> dict[str, Any]:
    header = _PACKAGE_HEADER.match(source.text.removeprefix("\ufeff").replace("\r\n", "\n"))
    # Through JSON, so that facts are the same fresh as stored.
    return {"package": header and header[1], "document": json.loads(json.dumps(read_yaml(source).data or {}))}
