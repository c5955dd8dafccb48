"""A tool's result is a dataclass. Its JSON is made here, and its schema by `scripts/schemas.py`."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any


def json_name(field: str) -> str:
    """`from_` and `class_` stand for the names that Python reserves."""
    return field.removesuffix("_")


def jsonable(value: Any) -> Any:
    """`value` in strict JSON's terms, where infinities and NaN become the strings `inf`, `-inf` and `nan`.

    A dataclass's field whose default is None is left out while it is None. Any other None is written as null.
    """
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if is_dataclass(value):
        written = (f.name for f in fields(value) if f.default is not None or getattr(value, f.name) is not None)
        return {json_name(name): jsonable(getattr(value, name)) for name in written}
    if hasattr(value, "model_dump"):  # A pydantic model, told without importing pydantic, which `lint` does not need.
        return jsonable(value.model_dump(by_alias=True))
    return str(value)
