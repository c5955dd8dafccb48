"""Rewrites schemas/ from the models of the stored formats."""

import json

from pydantic import BaseModel

from verlc.corpus.manifest import Manifest
from verlc.files import bundled, write_text
from verlc.lower.report import ImportReport
from verlc.recipe import Recipe

MODELS: dict[str, type[BaseModel]] = {
    "recipe.schema.json": Recipe,
    "import-report.schema.json": ImportReport,
    "corpus-manifest.schema.json": Manifest,
}


def schema_text(model: type[BaseModel]) -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **model.model_json_schema()}
    return json.dumps(schema, indent=2, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    for name, model in MODELS.items():
        write_text(bundled("profiles").with_name("schemas") / name, schema_text(model))
