"""What a Python expression can come to, besides strings, numbers, lists, tuples, dicts and paths."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from verlc.core.unknown import is_unknown

if TYPE_CHECKING:
    from verlc.frontend.embedded.python.scope import Scope


@dataclass(eq=False)
class Unknown:
    """A value that only running the program would tell. A library's member is one too, under its dotted name."""

    name: str
    is_likely_true: bool = True
    is_named: bool = False
    """Whether the program has this name for it. If not, it takes that of the first variable that holds it."""
    is_imported: bool = False
    is_many: bool = False
    """In a list, whether it stands for any number of items."""


class Environ(dict[str, Any]):
    """`os.environ` or a copy of it. It holds only what the program has set."""


class Arguments(list[Any]):
    """`sys.argv`, when the caller's words are not known."""


@dataclass(eq=False)
class Function:
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: "Scope"
    bound: tuple[Any, ...] = ()

    def is_decorated(self, name: str) -> bool:
        return any(ast.unparse(each).endswith(name) for each in getattr(self.node, "decorator_list", ()))


@dataclass(eq=False)
class Class:
    name: str
    members: dict[str, Any]
    fields: list[str]
    """The annotated names, which a dataclass or its like takes as arguments."""


@dataclass(eq=False)
class Instance:
    attributes: dict[str, Any]
    of: Class = field(default_factory=lambda: Class("object", {}, []))


class Deferred(NamedTuple):
    """A value that is worked out when it is read, as an option's is: reading it may open a branch."""

    compute: Callable[[], Any]


class Native(NamedTuple):
    """A function that verlc imitates. It gets the caller's scope first."""

    function: Callable[..., Any]


class Raised(Exception):  # noqa: N818
    """The program raises an exception, or exits with a status."""

    def __init__(self, status: int = 1, *, exits: bool = False) -> None:
        self.status = status
        self.exits = exits


class Return(Exception):  # noqa: N818
    def __init__(self, value: Any) -> None:
        self.value = value


class Break(Exception):  # noqa: N818
    pass


class Continue(Exception):  # noqa: N818
    pass


NOT_IMITATED = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)
"""What an operation raises for values that it cannot take. Its result is then unknown."""


def is_known(value: Any) -> bool:
    """Whether it is plain data with nothing unknown in it."""
    if isinstance(value, dict):
        return not isinstance(value, Environ) and all(map(is_known, value.items()))
    if isinstance(value, (list, tuple)):
        return not isinstance(value, Arguments) and all(map(is_known, value))
    return not isinstance(value, (Unknown, Function, Class, Instance, Native, Deferred)) and not is_unknown(str(value))


def has_unknown_length(value: Any) -> bool:
    items = value if isinstance(value, (list, tuple, dict)) else ()
    return isinstance(value, (Arguments, Environ)) or any(isinstance(it, Unknown) and it.is_many for it in items)
