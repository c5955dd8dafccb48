"""Values whose type upstream tests, and keys that must only exist."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from verlc.core.trees import MISSING
from verlc.frontend.omegaconf.interpolate import ResolutionError
from verlc.frontend.omegaconf.structured import FieldType, convert
from verlc.lint.checks.engine import run_checks
from verlc.lint.errors import BadValueError, either, mistyped
from verlc.lint.expression import full_path
from verlc.lint.fault_table import TypeCheck
from verlc.lint.reader import REQUIRED, Reader
from verlc.lint.view import Node, View

_KINDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "any": ("anything", lambda _: True),
    "given": ("a value", lambda value: value is not None),
    "scalar": ("one value", lambda value: not isinstance(value, list | Mapping | Node)),
    "count": ("a whole number", lambda value: type(value) is int),
    "null": ("null", lambda value: value is None),
    "bool": ("true or false", lambda value: isinstance(value, bool)),
    "int": ("a whole number", lambda value: isinstance(value, int)),
    "number": ("a number", lambda value: isinstance(value, int | float)),
    "text": ("text", lambda value: isinstance(value, str)),
    "list": ("a list", lambda value: isinstance(value, list)),
    "texts": ("a list of names", lambda value: isinstance(value, list) and all(isinstance(x, str) for x in value)),
    "map": ("a map", lambda value: isinstance(value, Mapping | Node)),
    "section": (
        "a section",
        lambda value: isinstance(value, Node) or (isinstance(value, dict) and "_target_" in value),
    ),
}
_CONVERTED = ("bool", "dict", "float", "int", "list", "section", "str")


def check(view: View) -> None:
    run_checks(view, "types", _check_type)


def coercion_fault(key: str, value: Any, field: Mapping[str, Any]) -> BadValueError | None:
    """Why OmegaConf could not convert a value to a field's type, if it could not."""
    annotation = field["type"].removeprefix("Optional[")
    kind = "section" if "class" in field else re.split(r"[][]", annotation)[0]
    if kind not in _CONVERTED or value == MISSING or (kind == "dict" and isinstance(value, dict)):
        return None
    item = FieldType("int") if annotation.startswith("list[int]") else None
    try:
        convert(FieldType(kind, annotation != field["type"], item), value)
    except ResolutionError as error:
        return BadValueError(
            error.rule, key, error.message, error.remedy or f"give it a value of the type `{field['type']}`"
        )
    return None


def _check_type(entry: TypeCheck, reader: Reader) -> None:
    path = full_path(entry["key"], reader)
    if entry["type"] == "present":  # Upstream only assigns to it, so even `???` will do.
        if reader.key(path) not in reader.view.config.values:
            reader.read(path)
        return
    value = reader.read(path, ... if entry.get("optional") else REQUIRED)
    kinds = _kinds(entry["type"])
    for _, fits in kinds:
        if value is ... or fits(value):
            return
    raise mistyped(reader.key(path), value, either(noun for noun, _ in kinds))


@cache
def _kinds(names: str) -> list[tuple[str, Callable[[Any], bool]]]:
    return [_KINDS[name] for name in names.split(" | ")]
