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
from verlc.profiles.extract.entries import find_entries
from verlc.profiles.extract.package import Package

STOCK_FOLDER = "verl/trainer/config"


def extract_facts(source: Path) -> dict[str, Any]:
    """Each fact file's content by name, for the `verl` package in `source`. Both systems use that package name."""
    package = Package(source)
    if documents := read_documents(source / STOCK_FOLDER):
        facts = _hydra_facts(source, package, documents)
    elif root := structured_root(package):
        classes = {**describe_classes(package, [root]), "root": root.path}
        facts = {"dataclasses": classes, "entries": {}, "entry_configs": {}}
    else:
        raise InputError(
            f"{source} holds neither verl's trainer YAML nor EasyR1's config classes",
            "name the folder that contains the `verl` package",
        )
    return {**facts, "choices": find_choices(package, facts["dataclasses"]["classes"]), "modules": package.importable()}


def _hydra_facts(source: Path, package: Package, documents: dict[str, Any]) -> dict[str, Any]:
    entries = find_entries(package)
    folders = sorted({entry["config_folder"] for entry in entries.values()} - {STOCK_FOLDER})
    entry_configs = {folder: read_documents(source / folder) for folder in folders}
    targets = [package.locate(target) for target in sorted(targets_in(documents) | targets_in(entry_configs))]
    declared = [symbol for module in package.modules if _is_config_module(module) for symbol in package.classes(module)]
    classes = describe_classes(package, [*filter(None, targets), *declared])
    return {"configs": documents, "dataclasses": classes, "entries": entries, "entry_configs": entry_configs}


def digest(facts: Mapping[str, Any]) -> str:
    """Covers values and their order, since order decides how configs merge, but not the files' layout."""
    canonical = json.dumps({name: facts[name] for name in sorted(facts)}, separators=(",", ":"))
    return f"sha256:{hashlib.sha256(canonical.encode()).hexdigest()}"


def write_facts(facts: Mapping[str, Any], folder: Path, **origin: str) -> str:
    """Write one JSON file for each part, then the identity. Returns the digest."""
    identity = {**origin, "digest": digest(facts)}
    for name, content in {**facts, "identity": identity}.items():
        write_text(folder / f"{name}.json", _render(content, levels=4 if name == "dataclasses" else None) + "\n")
    return identity["digest"]


def _is_config_module(module: str) -> bool:
    return (module.startswith("verl.") and "config" in module.split(".")) or module == "verl.base_config"


def _render(value: Any, levels: int | None, indent: str = "") -> str:
    """JSON with one entry a line down to `levels` of maps, so that a changed fact is a changed line."""
    if isinstance(value, list) and not indent:
        return json.dumps(value, indent=1)
    if not isinstance(value, dict) or not value or levels == 0:
        return json.dumps(value)
    inner, below = indent + " ", None if levels is None else levels - 1
    entries = (f"{inner}{json.dumps(str(key))}: {_render(item, below, inner)}" for key, item in value.items())
    return "{\n" + ",\n".join(entries) + f"\n{indent}}}"
