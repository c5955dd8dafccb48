"""The whole extraction, and its files."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from verlc.core.errors import InputError
from verlc.core.files import write_text
from verlc.upstream.extract.choices import find_choices
from verlc.upstream.extract.classes import describe_classes, structured_root
from verlc.upstream.extract.hydra_configs import find_entries, read_documents, targets_in
from verlc.upstream.extract.package import Package
from verlc.upstream.extract.syntax import syntax_digest

STOCK_FOLDER = "verl/trainer/config"


class Extraction(NamedTuple):
    facts: dict[str, Any]
    """Each fact file's content by name, but for `syntax`, which is slow to get in full."""
    unread: dict[str, str]
    """What is wrong with each file that could not be read."""
    code_files: list[str]
    syntax_of: Callable[[str], str | None]
    origin: Mapping[str, str] = {}
    content_of: Callable[[str], bytes] = lambda _: b""
    """A code file's bytes. An extract has none."""
    functions: Mapping[str, Mapping[str, str]] = {}
    """What an extract holds in their place: the functions of each file that differs from the nearest release's."""

    def all_facts(self) -> dict[str, Any]:
        return {**self.facts, "syntax": {file: self.syntax_of(file) for file in self.code_files}}

    def complete(self) -> "Extraction":
        """The same with every file read, so that the tree may be deleted."""
        contents = defaultdict(bytes, {file: self.content_of(file) for file in self.code_files})
        return self._replace(syntax_of=self.all_facts()["syntax"].get, content_of=contents.__getitem__)


def extract(source: Path) -> Extraction:
    """The facts of the `verl` package in `source`. Both systems use that package name."""
    package = Package(source)
    documents = read_documents(package, STOCK_FOLDER)
    if "verl.trainer.main_ppo" in package.modules or any(name.startswith("ppo_") for name in documents):
        facts = _hydra_facts(package, documents)
    elif "verl.trainer.main" in package.modules or "verl.trainer.config" in package.modules:
        facts = _structured_facts(package)
    else:
        raise InputError(
            f"{source} holds neither verl's trainer YAML nor EasyR1's config classes",
            "name the folder that contains the `verl` package",
        )
    facts |= {"choices": find_choices(package, facts["dataclasses"]["classes"]), "modules": package.importable()}
    modules = {file: module for module, file in package.modules.items() if file.startswith("verl/")}

    def syntax_of(file: str) -> str | None:
        return syntax_digest(package.tree(modules[file])) if file in modules else None

    def content_of(file: str) -> bytes:
        return package.content(modules[file]) if file in modules else b""

    # A file that does not parse and holds no facts does not count as unread, so later failures are left out.
    return Extraction(facts, dict(package.unread), sorted(modules), syntax_of, content_of=content_of)


def _hydra_facts(package: Package, documents: dict[str, Any]) -> dict[str, Any]:
    entries = find_entries(package)
    folders = sorted({entry["config_folder"] for entry in entries.values()} - {STOCK_FOLDER})
    entry_configs = {folder: read_documents(package, folder) for folder in folders}
    if not isinstance(documents.get("ppo_trainer", {}).get("document"), dict):
        package.unread.setdefault(f"{STOCK_FOLDER}/ppo_trainer.yaml", "is missing, or holds no map of keys")
    targets = [package.locate(target) for target in sorted(targets_in(documents) | targets_in(entry_configs))]
    declared = [symbol for module in package.modules if _is_config_module(module) for symbol in package.classes(module)]
    classes = describe_classes(package, [*filter(None, targets), *declared])
    return {"configs": documents, "dataclasses": classes, "entries": entries, "entry_configs": entry_configs}


def _structured_facts(package: Package) -> dict[str, Any]:
    root = structured_root(package)
    classes = describe_classes(package, filter(None, [root]))
    if root and root.path in classes["classes"]:
        classes["root"] = root.path
    else:
        package.unread.setdefault("verl/trainer/config.py", "has no dataclass that is seen to be the trainer's config")
    for described in classes["classes"].values():
        for name, field in described["fields"].items():
            if field["type"].endswith("Config") and "class" not in field:
                problem = f"gives `{name}` the type `{field['type']}`, whose fields cannot be found"
                package.unread.setdefault(described["file"], problem)
    return {"dataclasses": classes, "entries": {}, "entry_configs": {}}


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
