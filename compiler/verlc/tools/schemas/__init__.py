"""JSON Schemas: those that ship in `schemas/`, and the way that every one is written out."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from verlc.core.files import bundled

DIALECT = "https://json-schema.org/draft/2020-12/schema"
SUFFIX = ".schema.json"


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
