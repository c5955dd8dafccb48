"""JSON Schemas: those that ship in `schemas/`, and the way that every one is written out."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verlc.core.files import bundled
from verlc.upstream.profiles import profile_ids

DIALECT = "https://json-schema.org/draft/2020-12/schema"
SUFFIX = ".schema.json"
CONFIG_TITLE = "A YAML config for {}"


@dataclass(frozen=True)
class ListedSchema:
    name: str
    title: str


@dataclass(frozen=True)
class SchemaList:
    schemas: list[ListedSchema]


@dataclass(frozen=True)
class SchemaFile:
    path: str


def list_schemas() -> SchemaList:
    own = [ListedSchema(name, json.loads(schema_path(name).read_bytes())["title"]) for name in schema_names()]
    return SchemaList([*own, *(ListedSchema(name, CONFIG_TITLE.format(name)) for name in profile_ids())])


def schema_names() -> list[str]:
    """Of the recipe, the verbs' documents and the stored files. A profile's schema is made when it is asked for."""
    return sorted(path.name.removesuffix(SUFFIX) for path in bundled("schemas").glob(f"*{SUFFIX}"))


def schema_path(name: str) -> Path:
    return bundled("schemas") / f"{name}{SUFFIX}"


def schema_text(schema: Mapping[str, Any]) -> str:
    """With a line for each field, so that a diff shows which one changed."""
    return _spread(schema, "") + "\n"


def _spread(members: Mapping[str, Any], margin: str, are_schemas: bool = False) -> str:
    inner, lines = margin + " ", []
    for name, value in members.items():
        if not are_schemas and name in ("properties", "$defs") and value:
            text = _spread(value, inner, are_schemas=True)
        elif are_schemas and isinstance(value, Mapping) and "properties" in value:
            text = _spread(value, inner)
        elif not are_schemas and name == "anyOf" and all("properties" in form for form in value):
            text = f"[{', '.join(_spread(form, inner) for form in value)}]"
        else:
            text = json.dumps(value, allow_nan=False)
        lines.append(f"{inner}{json.dumps(name)}: {text}")
    return "{\n" + ",\n".join(lines) + f"\n{margin}}}"
