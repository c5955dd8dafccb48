"""Merging into a structured config: OmegaConf's conversion of each value to its dataclass field's type."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from verlc.core.diagnostics import Rule
from verlc.core.trees import MISSING
from verlc.core.unknown import is_unknown, placeholder
from verlc.frontend.omegaconf.interpolate import Container, KeyPath, ResolutionError
from verlc.frontend.omegaconf.tree import copied

WRONG_TYPE = Rule(
    "wrong-type",
    "error",
    """A value cannot be converted to the type of its field.

    The value is not of the type that its key needs. EasyR1 refuses it as it merges the config
    (`verl/trainer/main.py`). verl checks no types, and fails wherever the value is first used.""",
)

_NAMES = {"int": "a whole number", "float": "a number", "bool": "true or false", "str": "text", "list": "a list"}
_TRUTHS = {**dict.fromkeys(("yes", "y", "on", "true"), True), **dict.fromkeys(("no", "n", "off", "false"), False)}


class FieldType(NamedTuple):
    kind: str
    """`int`, `float`, `bool`, `str`, `list`, `dict`, `section` or `any`."""
    optional: bool = False
    item: "FieldType | None" = None
    """Of a list's items, or of a map's keys."""


ANY = FieldType("any", optional=True)


@cache
def _field_type(annotation: str) -> FieldType:
    if optional := re.fullmatch(r"Optional\[(.*)\]|(.*) \| None", annotation):
        return _field_type(optional[1] or optional[2])._replace(optional=True)
    name, _, arguments = annotation.partition("[")
    kind = {"tuple": "list"}.get(name.lower(), name.lower())
    if kind in ("list", "dict"):
        return FieldType(kind, item=_field_type(re.split(r"[,\]]", arguments)[0]))
    return FieldType(kind) if kind in _NAMES else ANY


class StructuredConfig:
    """The tree of dataclasses that a root class spans."""

    def __init__(self, facts: Mapping[str, Any]) -> None:
        self._facts = facts

    def defaults(self, class_name: str | None = None) -> dict[Any, Any]:
        return {name: self._default(field) for name, field in self._fields(class_name or self._facts["root"]).items()}

    def type_at(self, path: KeyPath) -> FieldType | None:
        """None for a key that its dataclass lacks. Anything goes inside a plain map."""
        if field := self._field(path):
            return FieldType("section") if "class" in field else _field_type(field["type"])
        parent = self.type_at(path[:-1])
        if parent is None or parent.kind == "section":
            return None
        return parent.item if parent.kind == "list" else ANY

    def convert_result(self, path: KeyPath, value: Any) -> Any:
        """Convert what an interpolation gave. OmegaConf checks only the fields that hold a single value."""
        wanted = self.type_at(path) or ANY
        if wanted.kind in ("list", "dict"):
            return value
        return _convert(wanted, value.node if isinstance(value, Container) and wanted != ANY else value)

    def _default(self, field: Mapping[str, Any]) -> Any:
        if "class" in field:
            return self.defaults(_class_of(field))
        return placeholder("default") if "expression" in field else copied(field.get("default", MISSING))

    def _fields(self, class_name: str) -> Mapping[str, Any]:
        fields: Mapping[str, Any] = self._facts["classes"][class_name]["fields"]
        return fields

    def _field(self, path: KeyPath) -> Mapping[str, Any] | None:
        field: Mapping[str, Any] | None = {"class": self._facts["root"]}
        for name in path:
            field = self._fields(_class_of(field)).get(name) if field and "class" in field else None
        return field


def _class_of(field: Mapping[str, Any]) -> str:
    """OmegaConf goes by the default's class, which may be a subclass of the declared one."""
    return str(field.get("factory", field["class"]))


def convert(wanted: FieldType, value: Any) -> Any:
    """A value as written, converted to a field's type. Interpolations are converted when they are resolved."""
    if isinstance(value, str) and (value == MISSING or "${" in value) and wanted.kind != "section":
        return value
    return _convert(wanted, value)


def _convert(wanted: FieldType, value: Any) -> Any:
    kind = wanted.kind
    if kind == "any" or (value is None and wanted.optional) or (isinstance(value, str) and is_unknown(value)):
        return value
    try:
        if kind == "list" and isinstance(value, list):
            # OmegaConf lets a list or map inside a typed list through unchecked.
            return [convert(ANY if isinstance(item, dict | list) else wanted.item or ANY, item) for item in value]
        if kind == "str" and value is not None and not isinstance(value, dict | list):
            return str(value)
        if kind == "int" and type(value) in (int, str):
            return int(value)
        if kind == "float" and type(value) in (int, float, str):
            return float(value)
        if kind == "bool" and isinstance(value, int | str):
            return _TRUTHS[value.lower()] if str(value).lower() in _TRUTHS and type(value) is str else int(value) != 0
    except (ValueError, OverflowError):
        pass
    except ResolutionError as error:
        raise ResolutionError(WRONG_TYPE, f"has an item that {error.message}", error.remedy) from None
    raise mismatch(wanted, value)


def mismatch(wanted: FieldType, value: Any) -> ResolutionError:
    if isinstance(value, dict | list):
        found = "a map" if isinstance(value, dict) else "a list"
    elif isinstance(value, str):
        found = f"`{value}`" if re.fullmatch(r"[ -_a-~]{1,24}", value) else "text"
    else:
        found = "null" if value is None else f"`{str(value).lower()[:24]}`"
    message = f"must be {_NAMES.get(wanted.kind, 'a map of keys')}, not {found}"
    return ResolutionError(WRONG_TYPE, message, _remedy(wanted.kind, value))


def _remedy(kind: str, value: Any) -> str | None:
    if value is None:
        return "give it a value; nothing after `=`, as from an empty variable, counts as null"
    if kind == "list":
        return "write it in square brackets, as in `[a,b]`"
    if kind == "str":
        return "put the value in quotes that reach upstream, as in `\"key='...'\"`"
    if kind == "int" and isinstance(value, float) and value.is_integer():
        return f"write `{int(value)}`"
    return "set the keys in it one by one" if kind in ("dict", "section") else None
