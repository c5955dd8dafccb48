"""The whole extraction, and its files."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from verlc.errors import InputError
from verlc.files import write_text
from verlc.profiles.extract.choices import find_choices
from verlc.profiles.extract.classes import describe_classes, structured_root
from verlc.profiles.extract.documents import read_documents, targets_in
from verlc.profiles.extract.package import Package


def extract_facts(source: Path) -> dict[str, Any]:
    """Each fact file's content by name, for the `verl` package in `source`. Both systems use that package name."""
    package = Package(source)
    if documents := read_documents(source / "verl" / "trainer" / "config"):
        targets = [package.locate(target) for target in sorted(targets_in(documents))]
        declared = [symbol for module in package.modules if "config" in module for symbol in package.classes(module)]
        in_config_modules = [symbol for symbol in declared if _is_config_module(symbol.module)]
        classes = describe_classes(package, [*filter(None, targets), *in_config_modules])
        facts: dict[str, Any] = {"configs": documents, "dataclasses": classes}
    elif root := structured_root(package):
        facts = {"dataclasses": {**describe_classes(package, [root]), "root": root.path}}
    else:
        raise InputError(
            f"{source} holds neither verl's trainer YAML nor EasyR1's config classes",
            "name the folder that contains the `verl` package",
        )
    return {**facts, "choices": find_choices(package, facts["dataclasses"]["classes"])}


def digest(facts: Mapping[str, Any]) -> str:
    """Covers values and their order, since order decides how configs merge, but not the files' layout."""
    canonical = json.dumps({name: facts[name] for name in sorted(facts)}, separators=(",", ":"))
    return f"sha256:{hashlib.sha256(canonical.encode()).hexdigest()}"


def write_facts(facts: Mapping[str, Any], folder: Path, *, repository: str, commit: str) -> str:
    """Write one JSON file for each part, then the identity. Returns the digest."""
    identity = {"repository": repository, "commit": commit, "digest": digest(facts)}
    for name, content in {**facts, "identity": identity}.items():
        write_text(folder / f"{name}.json", _render(content, levels=4 if name == "dataclasses" else None) + "\n")
    return identity["digest"]


def _is_config_module(module: str) -> bool:
    return "config" in module.split(".") or module == "verl.base_config"


def _render(value: Any, levels: int | None, indent: str = "") -> str:
    """JSON with one entry a line down to `levels` of maps, so that a changed fact is a changed line."""
    if not isinstance(value, dict) or not value or levels == 0:
        return json.dumps(value)
    inner, below = indent + " ", None if levels is None else levels - 1
    entries = (f"{inner}{json.dumps(str(key))}: {_render(item, below, inner)}" for key, item in value.items())
    return "{\n" + ",\n".join(entries) + f"\n{indent}}}"
