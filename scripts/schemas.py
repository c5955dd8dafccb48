"""Rewrites schemas/: `python scripts/schemas.py [FOLDER]`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from documents import FILES, SOMETIMES, TITLES, VERBS
from pydantic.json_schema import GenerateJsonSchema

from verlc.files import bundled, write_text
from verlc.profiles import load_profile, profile_ids
from verlc.recipe import Recipe
from verlc.schemas import DIALECT, SUFFIX, schema_text
from verlc.schemas.configs import config_schema


class Plain(GenerateJsonSchema):
    """Without the titles that repeat a name, and with fields in the order of their class."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value

    def nullable_schema(self, schema: Any) -> Any:
        inner = self.generate_inner(schema["schema"])
        if isinstance(inner.get("type"), str) and not {"enum", "const"} & inner.keys():
            return {**inner, "type": [inner["type"], "null"]}
        return super().nullable_schema(schema)

    def generate(self, schema: Any, mode: Any = "validation") -> Any:
        generated = super().generate(schema, mode)
        for definition in generated.get("$defs", {}).values():
            definition.pop("title", None)
        return generated


class Written(Plain):
    """For what verlc writes: a default is always written out, and a later version may add fields."""

    def field_is_required(self, field: Any, total: bool) -> bool:
        return field["schema"].get("default") is not SOMETIMES

    def default_schema(self, schema: Any) -> Any:
        return self.generate_inner(schema["schema"])

    def model_schema(self, schema: Any) -> Any:
        generated = super().model_schema(schema)
        generated.pop("additionalProperties", None)
        return generated


def document_schema(name: str, described: Any) -> dict[str, Any]:
    forms = described if isinstance(described, list) else [described]
    schemas = [form.model_json_schema(schema_generator=Written) for form in forms]
    title = TITLES.get(name) or ", or ".join(form.__doc__ for form in forms)
    if len(forms) == 1:
        return _headed(title, schemas[0])
    shared = {label: part for schema in schemas for label, part in schema.pop("$defs", {}).items()}
    bodies = [{key: schema[key] for key in ("type", "properties", "required")} for schema in schemas]
    return _headed(title, {"anyOf": bodies, "$defs": shared})


def _headed(title: str, schema: dict[str, Any]) -> dict[str, Any]:
    body = {key: value for key, value in schema.items() if key not in ("title", "description")}
    return {"$schema": DIALECT, "title": title, **body}


def all_schemas() -> Iterator[tuple[str, dict[str, Any]]]:
    yield (
        "recipe",
        _headed("A recipe, the job that `verlc train` runs", Recipe.model_json_schema(schema_generator=Plain)),
    )
    yield from ((name, document_schema(name, described)) for name, described in (VERBS | FILES).items())
    yield from ((f"profiles/{name}", config_schema(load_profile(name))) for name in profile_ids())


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else bundled("schemas")
    texts = {folder / f"{name}{SUFFIX}": schema_text(schema) for name, schema in all_schemas()}
    for stale in set(folder.rglob(f"*{SUFFIX}")) - texts.keys():
        stale.unlink()
    for path, text in texts.items():
        write_text(path, text)
