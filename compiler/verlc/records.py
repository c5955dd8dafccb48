"""Classes of named fields for lint's path, where importing and using `dataclasses` would take a tenth of the run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform():
        return lambda cls: cls


@dataclass_transform()
class Record:
    """Its annotations are its fields, as in a dataclass. Defaults are shared, so they must never be changed."""

    _fields: ClassVar[tuple[str, ...]] = ()
    _allowed: ClassVar[frozenset[str]]
    _required: ClassVar[frozenset[str]]

    def __init_subclass__(cls) -> None:
        cls._fields = (*cls._fields, *cls.__annotations__)
        cls._allowed = frozenset(cls._fields)
        cls._required = frozenset(name for name in cls._fields if not hasattr(cls, name))

    def __init__(self, *values: Any, **named: Any) -> None:
        given = vars(self)
        given.update(zip(self._fields, values, strict=False), **named)
        if len(given) != len(values) + len(named) or not self._required <= given.keys() <= self._allowed:
            raise TypeError(f"{type(self).__name__} takes the fields {', '.join(self._fields)}")

    def _values(self) -> tuple[Any, ...]:
        return tuple([getattr(self, name) for name in self._fields])


class Value(Record):
    """A record that cannot be changed, and equals any other of its class with the same fields."""

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._values() == other._values()

    def __hash__(self) -> int:
        return hash(self._values())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in self._fields)})"


R = TypeVar("R", bound=Record)


def replace(record: R, **changes: Any) -> R:
    return type(record)(**dict(zip(record._fields, record._values(), strict=True), **changes))
