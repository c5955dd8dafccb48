"""Values whose type upstream tests, and keys that must only exist."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from verlc.core.trees import MISSING
from verlc.frontend.omegaconf.interpolate import ResolutionError
from verlc.frontend.omegaconf.structured import FieldType, convert
from verlc.lint.errors import BadValueError, either, mistyped
from verlc.lint.fault_table import TypeCheck
from verlc.lint.reader import REQUIRED, Reader
from verlc.lint.view import Node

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
    "section": ("a section", lambda it: isinstance(it, Node) or (isinstance(it, dict) and "_target_" in it)),
}
_CONVERTED = ("bool", "dict", "float", "int", "list", "section", "str")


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
        help = error.remedy or f"give it a value of the type `{field['type']}`"
        return BadValueError(error.rule, key, error.message, help)
    return None


def check(entry: TypeCheck, reader: Reader) -> None:
    key, values = reader.key(entry["key"]), reader.view.config.values
    if entry["type"] == "present":  # Upstream only assigns to it, so even `???` will do.
        if key not in values:
            reader.read(entry["key"])
        return
    # Most values are plain and fit, which is far quicker to see than a read as upstream makes it.
    if (value := values.get(key, MISSING)) != MISSING and _fits(value, entry["type"]):
        return
    value = reader.read(entry["key"], ... if entry.get("optional") else REQUIRED)
    if value is not ... and not _fits(value, entry["type"]):
        raise mistyped(key, value, either(_KINDS[name][0] for name in entry["type"].split(" | ")))


def _fits(value: Any, kinds: str) -> bool:
    return _KINDS[kinds][1](value) if kinds in _KINDS else any(_fits(value, name) for name in kinds.split(" | "))
