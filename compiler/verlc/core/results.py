"""A tool's result is a dataclass. Its JSON is made here, and its schema by `scripts/schemas.py`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

_Result = TypeVar("_Result")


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


def map_result_text(result: _Result, change: Callable[[str], str]) -> _Result:
    """A copy with `change` applied to each string, in dataclasses, named tuples, lists and a map's values."""

    def changed(value: Any) -> Any:
        if is_dataclass(value) and not isinstance(value, type):
            return replace(value, **{field.name: changed(getattr(value, field.name)) for field in fields(value)})
        if isinstance(value, dict):
            return {key: changed(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return getattr(value, "_make", type(value))(map(changed, value))
        return change(value) if isinstance(value, str) else value

    return cast(_Result, changed(result))
