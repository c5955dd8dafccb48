"""What the recipe model says about its own keys."""

from collections.abc import Iterator
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from verlc.core.trees import key_and_sections
from verlc.recipe.model import Recipe, Section


@cache
def recipe_fields() -> dict[str, FieldInfo]:
    """Every section and value by dotted key, in the model's order."""
    return dict(_fields_of(Recipe, ""))


@cache
def fields_in(section: str) -> dict[str, FieldInfo]:
    """The part of `recipe_fields` that lies directly in a section. The top level is the empty section."""
    return {key: field for key, field in recipe_fields().items() if key.rpartition(".")[0] == section}


def _fields_of(section: type[Section], prefix: str) -> Iterator[tuple[str, FieldInfo]]:
    for name, field in section.model_fields.items():
        yield prefix + name, field
        if child := section_of(field):
            yield from _fields_of(child, f"{prefix}{name}.")


def section_of(field: FieldInfo) -> type[Section] | None:
    return next((kind for kind in kinds_of(field) if issubclass(kind, Section)), None)


def kinds_of(field: FieldInfo) -> set[type]:
    """The Python types that a field takes."""
    plain = {get_origin(member) or member for member in _members(field.annotation)} - {Literal}
    return plain | set(map(type, choices_of(field)))


def choices_of(field: FieldInfo) -> list[Any]:
    members = _members(field.annotation)
    return [choice for member in members if get_origin(member) is Literal for choice in get_args(member)]


def _members(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Annotated:
        yield from _members(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for member in get_args(annotation):
            yield from _members(member)
    else:
        yield annotation


@cache
def optional_section_of(key: str) -> str:
    """The innermost section around a field that a recipe may leave null, such as `filter`. Empty if there is none."""
    section = key.rpartition(".")[0]
    return section if not section or recipe_fields()[section].default is None else optional_section_of(section)


def owning_key(key: str) -> str:
    """The longest start of a dotted key that is a field: the map or list that holds an entry."""
    return next((outer for outer in key_and_sections(key) if outer in recipe_fields()), "")
