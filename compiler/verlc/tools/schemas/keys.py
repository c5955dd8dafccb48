"""Every key that a release's YAML may hold, gathered from its configs, its dataclasses and what its code reads."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from verlc.core.trees import MISSING
from verlc.core.unknown import is_unknown
from verlc.frontend.omegaconf.structured import StructuredConfig
from verlc.tools.explain.stock import trainer_configs
from verlc.upstream.catalog import entry_points, stock_config
from verlc.upstream.config import Config
from verlc.upstream.profiles import Profile

_DEEPEST = 12


@dataclass
class SchemaKey:
    """A key, or a section of them, as all the sources together have it."""

    path: tuple[str, ...] = ()
    inner: dict[str, SchemaKey] = field(default_factory=dict)
    types: set[str] = field(default_factory=set)
    """Python's names for the types of its defaults and annotations."""
    values: list[Any] = field(default_factory=list)
    """What upstream's own configs give it, the trainer's default first."""
    configs: list[Config] = field(default_factory=list)
    """The trainer's stock configs that have it, one for each engine."""
    is_open: bool = False
    """Whether it is a map that takes any key."""

    @property
    def dotted(self) -> str:
        return ".".join(self.path)

    def child(self, name: object) -> SchemaKey:
        return self.inner.setdefault(str(name), SchemaKey((*self.path, str(name))))

    def walk(self) -> Iterator[SchemaKey]:
        yield self
        for key in self.inner.values():
            yield from key.walk()


def keys_of(profile: Profile) -> SchemaKey:
    root = SchemaKey()
    if profile.uses_hydra:
        _add_hydra_keys(root, profile)
    else:
        _add_structured_keys(root, profile)
    return root


def _add_structured_keys(root: SchemaKey, profile: Profile) -> None:
    schema, configs = StructuredConfig(profile.facts("dataclasses")), [config for _, config in trainer_configs(profile)]
    _add_values(root, schema.defaults(), None)
    for key in root.walk():
        wanted = schema.type_at(key.path)
        key.types = {wanted.kind, *["NoneType"] * wanted.optional} if wanted else set()
        key.is_open, key.configs = not key.types & {"section"}, configs


def _add_hydra_keys(root: SchemaKey, profile: Profile) -> None:
    for _, config in trainer_configs(profile):
        _add_values(root, config.tree, config)
    for module in entry_points(profile):
        if other := stock_config(profile, module):
            _add_values(root, other.tree, None)
    # An entry point's further files, such as DAPO's for Megatron, add keys too.
    for files in profile.facts("entry_configs").values():
        for name, file in files.items():
            if "/" not in name:
                _add_file(root, file)
    # SFT's sections are config groups, and each choice of one has its own keys.
    for name, file in profile.facts("configs").items():
        section = root.inner.get(name.rpartition("/")[0])
        if section and not section.configs:
            _add_file(section, file)
    for key in list(root.walk()):
        for target in key.inner["_target_"].values if "_target_" in key.inner else ():
            _add_fields(key, profile.facts("dataclasses"), str(target))


def _add_file(key: SchemaKey, file: Mapping[str, Any]) -> None:
    if isinstance(document := file["document"], dict):
        _add_values(key, {name: document[name] for name in document if name not in ("defaults", "hydra")}, None)


def _add_values(key: SchemaKey, value: Any, config: Config | None) -> None:
    key.configs += [config] if config else []
    if isinstance(value, Mapping):
        key.is_open |= config is not None and not value
        key.types.add("dict")
        for name, inner in value.items():
            _add_values(key.child(name), inner, config)
    elif not (isinstance(value, str) and (value == MISSING or "${" in value or is_unknown(value))):
        key.types.add(type(value).__name__)
        key.values += [] if value in key.values else [value]


def _add_fields(key: SchemaKey, facts: Mapping[str, Any], target: str) -> None:
    described = facts["classes"].get(facts["aliases"].get(target, target), {})
    for name, declared in described.get("fields", {}).items():
        inner = key.child(name)
        outermost = re.sub(r"\[.*\]", "", re.sub(r"^Optional\[(.*)\]$", r"\1", declared["type"]))
        inner.types |= set(outermost.split(" | "))
        inner.is_open |= bool({"dict", "Dict", "DictConfig", "Any"} & {*outermost.split(" | ")})
        if "class" in declared and len(key.path) < _DEEPEST:
            _add_fields(inner, facts, declared.get("factory", declared["class"]))
