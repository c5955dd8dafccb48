"""Values whose type upstream tests, and keys that it merely needs to find."""

from collections.abc import Callable, Mapping
from typing import Any

from verlc.config import MISSING
from verlc.lint import plan
from verlc.lint.faults import BadValueError, either, mistyped
from verlc.lint.reader import REQUIRED, Reader
from verlc.lint.view import Node, View
from verlc.unknown import is_unknown

_KINDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "any": ("anything", lambda _: True),
    "given": ("a value", lambda value: value is not None),
    "scalar": ("one value", lambda value: not isinstance(value, list | Mapping | Node)),
    "count": ("a whole number", lambda value: type(value) is int),
    "null": ("null", lambda value: value is None),
    "bool": ("true or false", lambda value: isinstance(value, bool)),
    "int": ("a whole number", lambda value: isinstance(value, int)),
    "text": ("text", lambda value: isinstance(value, str)),
    "list": ("a list", lambda value: isinstance(value, list)),
    "texts": ("a list of names", lambda value: isinstance(value, list) and all(isinstance(x, str) for x in value)),
    "map": ("a map", lambda value: isinstance(value, Mapping | Node)),
    "section": (
        "a section",
        lambda value: isinstance(value, Node) or (isinstance(value, dict) and "_target_" in value),
    ),
}
_TRUTHS = ("yes", "y", "on", "true", "no", "n", "off", "false")


def check(view: View) -> None:
    plan.run(view, "types", _check_type)


def coercion_fault(key: str, value: Any, field: Mapping[str, Any]) -> BadValueError | None:
    """Why OmegaConf could not convert a value to a field's type, if it could not."""
    annotation = field["type"].removeprefix("Optional[")
    if value == MISSING or is_unknown(value) or (value is None and annotation != field["type"]):
        return None
    kind = "section" if "class" in field else annotation.partition("[")[0].rstrip("]")
    wanted, fits = {
        "section": ("a section", False),
        "int": ("a whole number", _converts(int, value)),
        "float": ("a number", _converts(float, value)),
        "bool": ("true or false", isinstance(value, int) or str(value).lower() in _TRUTHS or _converts(int, value)),
        "str": ("text", not isinstance(value, dict | list | None)),
        "list": ("a list", isinstance(value, list)),
        "dict": ("a map", isinstance(value, dict)),
    }.get(kind, ("", True))
    return None if fits else mistyped(key, value, wanted)


def _converts(number: type, value: Any) -> bool:
    if type(value) not in (str, int, number):
        return False
    try:
        number(value)
    except (ValueError, OverflowError):
        return False
    return True


def _check_type(entry: plan.Entry, reader: Reader) -> None:
    path = plan.full_path(entry["key"], reader)
    value = reader.read(path, ... if entry.get("optional") else REQUIRED)
    kinds = [_KINDS[name] for name in entry["is"].split(" | ")]
    if value is not ... and not any(fits(value) for _, fits in kinds):
        raise mistyped(reader.key(path), value, either(noun for noun, _ in kinds))
