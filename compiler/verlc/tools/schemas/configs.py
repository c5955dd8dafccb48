"""The JSON Schema of a release's YAML. It judges each key alone, so what rests on other keys is left to `lint`."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from hashlib import sha256
from typing import Any

from verlc.lint.fault_table import check_groups
from verlc.lint.rules.ignored.unread import ANYWHERE, IN_WORKERS
from verlc.tools.explain.glossary import entry_for
from verlc.tools.explain.stock import StockKey
from verlc.tools.schemas import CONFIG_TITLE, DIALECT
from verlc.tools.schemas.keys import SchemaKey, keys_of
from verlc.upstream.profiles import Profile
from verlc.upstream.profiles.index import index_of

Json = dict[str, Any]

_LATER = r"\$\{|^\?\?\?$"
"""An interpolation or a missing value, which may stand for anything."""
# Editors read YAML 1.2 and OmegaConf reads 1.1, in which `1_000` is a number and `off` is false.
_WHOLE = r"^[-+]?[0-9][0-9_]*$"
_DECIMAL = r"^[-+]?([0-9][0-9_]*\.?[0-9_]*|\.[0-9_]+)([eE][-+]?[0-9]+)?$"
_SWITCH = r"^([Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF|[Tt]rue|TRUE)$"
# A structured config also converts text.
_CONVERTED = {"number": r"|^[-+]?(inf|nan)$", "boolean": r"|^([YyNn]|[Ff]alse|FALSE|[0-9]+)$"}
_SHORTEST_SHARED = 60


def config_schema(profile: Profile) -> Json:
    writer = _Writer(profile)
    root = writer.section(keys_of(profile))
    if profile.uses_hydra:
        root["properties"] |= {
            "defaults": {"description": "Hydra's defaults list: the configs to build on.", "type": ["array", "null"]},
            "hydra": {"description": "Hydra's own settings, such as `searchpath`."},
        }
        # These usually hold YAML anchors.
        root["patternProperties"] = {"^(_|x-)": True}
    del root["$ref"]
    shared = _share_repeats(root)
    head = {"$schema": DIALECT, "title": CONFIG_TITLE.format(profile.id), "type": ["object", "null"]}
    return {**head, **root, "$defs": {**dict(sorted(writer.types.items())), **shared}}


class _Writer:
    def __init__(self, profile: Profile) -> None:
        self.profile, self.is_hydra = profile, profile.uses_hydra
        self.types: dict[str, Json] = {}
        self._faults = profile.overlay("faults")
        self._typing = self._faults.get("typing", {})
        self._read_early = _read_before_listed(profile) if self.is_hydra else {}
        self._chosen = {key.rpartition(".")[2] for group in check_groups(profile) for key in group.get("choices", ())}

    def section(self, key: SchemaKey) -> Json:
        properties = {name: self._described(inner) for name, inner in key.inner.items()}
        # Where another engine or entry point has a plain value, so may the user.
        is_only_a_map = not any(value is not None for value in key.values)
        schema = self._type("object", self.is_hydra or "NoneType" in key.types) if is_only_a_map else {}
        if self._is_open(key):
            return {**schema, "properties": properties}
        unlisted = {name: {"doNotSuggest": True} for name in self._unlisted(key) if name not in properties}
        return {**schema, "properties": properties | unlisted, "additionalProperties": False}

    def _described(self, key: SchemaKey) -> Json:
        schema: Json = {}
        if entry := entry_for(key.dotted, self.profile.system):
            schema["description"] = entry.meaning + (f" Unit: {entry.unit}." if entry.unit else "")
        if key.inner:
            return schema | self.section(key)
        if key.configs and key.values and _is_json(key.values[0]) and not _follows_another(key):
            schema["default"] = key.values[0]
        return schema | (self._choices(key) or self._plain_type(key))

    def _is_open(self, key: SchemaKey) -> bool:
        if key.is_open or not self.is_hydra or not key.path:
            return key.is_open and bool(key.path)
        member, table = f"{key.dotted}.name", self._faults["open"]
        entry = entry_for(key.dotted, self.profile.system)
        is_listed = _among(member, table["keys"]) and not _among(member, table["except"])
        return is_listed or bool(entry and entry.is_map)

    def _unlisted(self, key: SchemaKey) -> list[str]:
        """The names that upstream's code reads from a section of this name, though no config has them."""
        if not (self.is_hydra and key.path):
            return []
        read = self.profile.reads.get(key.path[-1], ())
        forwarded = self._faults.get("forwarded", {}).get(key.dotted, ())
        return sorted({"_target_", *read, *forwarded, *self._read_early.get(key.dotted, ())} - set(dir(dict)))

    def _plain_type(self, key: SchemaKey) -> Json:
        types = key.types - {"NoneType", "None"}
        if not self.is_hydra:
            kinds = {"int": "integer", "float": "number", "bool": "boolean", "list": "array", "dict": "object"}
            kind = (kinds | {"str": "scalar"}).get(next(iter(types), ""))
            return self._type(kind, "NoneType" in key.types) if kind else {}
        # verl checks no types, and takes a name for a list of names, so only numbers and switches are certain.
        if _among(key.dotted, self._typing.get("lenient", ())):
            return {}
        if types <= {"int", "float"} and (types or _among(key.dotted, self._typing.get("numbers", ()))):
            return self._type("integer" if _among(key.dotted, self._typing.get("counts", ())) else "number", True)
        if types <= {"bool"} and (types or _among(key.dotted, self._typing.get("switches", ()))):
            return self._type("boolean", True)
        return {}

    def _type(self, kind: str, nullable: bool) -> Json:
        """With `if` and `else`, a checker's message is about the type, and not about what else would pass."""
        name = f"{kind}-or-null" if nullable else kind
        pattern = _LATER + {"integer": f"|{_WHOLE}", "number": f"|{_DECIMAL}", "boolean": f"|{_SWITCH}"}.get(kind, "")
        passes: Json = {"type": "string", "pattern": pattern + ("" if self.is_hydra else _CONVERTED.get(kind, ""))}
        if kind == "boolean":
            passes["type"] = ["string", "integer"]
        names = ["string", "number", "boolean"] if kind == "scalar" else [kind]
        self.types[name] = {"if": passes, "else": {"type": [*names, *["null"] * nullable]}}
        self.types[name] |= {"examples": [True, False]} if kind == "boolean" else {}
        return {"$ref": f"#/$defs/{name}"}

    def _choices(self, key: SchemaKey) -> Json:
        if key.path[-1] not in self._chosen:
            return {}
        by_engine = [list(StockKey(key.dotted, config).choice_checks()) for config in key.configs]
        checks = [check for found in by_engine for check in found]
        names = [name for _, listed in checks for name in listed]
        if not names or not all(isinstance(name, str) for name in names):
            return {}
        # A check with a complaint of its own, or on a condition that compares text, leaves room for other values.
        is_certain = any("which" not in entry and "'" not in entry.get("when", "") for entry, _ in checks)
        # Forks often test for a name of their own, and list it nowhere.
        is_closed = is_certain and all(by_engine) and not self.profile.base
        # Editors complete from these, and not from an `else`.
        offered = {"examples": sorted(set(names))}
        if not is_closed:
            return offered
        names += [name + entry["suffix"] for entry, listed in checks if "suffix" in entry for name in listed]
        names += [name for entry, _ in checks for name in entry.get("tolerated", ())]
        names += [name for value in key.values for name in (value if isinstance(value, list) else [value])]
        names += [None] * (self.is_hydra or "NoneType" in key.types)
        one = {"if": {"type": "string", "pattern": _LATER}, "else": {"enum": sorted(set(names), key=repr)}}
        if any(entry.get("each") for entry, _ in checks):
            return {"if": {"type": "array"}, "items": one | offered, "else": one}
        return one | offered


def _read_before_listed(profile: Profile) -> dict[str, set[str]]:
    """By section, the names that this release reads from somewhere, and that only a later one's YAML has."""
    release, index, found = profile.base or profile, index_of(profile.system), defaultdict(set)
    read = {name for place in (ANYWHERE, IN_WORKERS) for name in release.reads.get(place, ())}
    later = range(index.releases.index(release.id) + 1, len(index.releases))
    for key in index.keys:
        section, _, name = key.rpartition(".")
        if name in read and any(index.has(key, number) for number in later):
            found[section].add(name)
    return found


def _among(key: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns)


def _follows_another(key: SchemaKey) -> bool:
    origin = key.configs[0].origins.get(key.dotted)
    return bool(origin and origin.follows)


def _is_json(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_json, value))
    return not isinstance(value, float) or math.isfinite(value)


def _share_repeats(root: Json) -> dict[str, Json]:
    """The actor, the reference and the critic repeat whole sections, so each is moved to a definition, once."""
    counts: Counter[str] = Counter()

    def first_uses(schema: Json) -> Iterator[tuple[Json, str, str]]:
        for name, inner in schema.get("properties", {}).items():
            counts[text := json.dumps(inner)] += 1
            yield schema["properties"], name, text
            if counts[text] == 1:
                yield from first_uses(inner)

    shared: dict[str, Json] = {}
    for properties, name, text in list(first_uses(root)):
        if counts[text] > 1 and len(text) > _SHORTEST_SHARED:
            # By content, so that a change to one key renames no others.
            label = sha256(text.encode()).hexdigest()[:8]
            shared.setdefault(label, properties[name])
            properties[name] = {"$ref": f"#/$defs/{label}"}
    return shared
