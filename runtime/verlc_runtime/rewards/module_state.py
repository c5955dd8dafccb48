"""Telling whether a reward keeps state between calls, which a copy in another process would not share."""

import itertools
import random
import sys
from collections import deque
from collections.abc import Iterator
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from verlc_runtime.rewards.loading import UserFunction

DEEPEST = 8
ITEMS_READ = 200


def snapshot(function: UserFunction) -> list[object]:
    """A value that changes when any object that the reward's own code can reach does, or after work on a GPU."""
    package, seen = function.module.__name__.partition(".")[0], set()

    def is_own(module: object) -> bool:
        file = getattr(sys.modules.get(str(module)), "__file__", None)
        is_local = file and not file.startswith(library) and "-packages" not in file
        return str(module).partition(".")[0] == package or bool(is_local)

    def walk(value: Any, depth: int) -> Iterator[object]:
        if isinstance(value, str | bytes | float | int):
            yield repr(value) if isinstance(value, float) else value
            return
        yield id(value)
        if id(value) in seen or depth == DEEPEST:
            return
        seen.add(id(value))
        inside: list[object] = []
        if isinstance(value, dict | list | tuple | set | deque):
            yield len(value)
            inside = list(itertools.islice(value.values() if isinstance(value, dict) else value, ITEMS_READ))
        elif isinstance(value, ModuleType) and value.__name__ == "ray":
            yield object()  # Only this process is connected to the cluster.
        elif isinstance(value, MethodType):
            inside = [value.__self__]
        elif isinstance(value, partial):
            inside = [value.func, value.args, value.keywords]
        elif is_own(value.__name__ if isinstance(value, ModuleType) else getattr(_kind(value), "__module__", None)):
            inside = _members(value)
        else:
            yield _position(value)
        for one in inside:
            yield from walk(one, depth + 1)

    library = str(random.__file__).removesuffix("random.py")
    torch = sys.modules.get("torch")
    allocations = torch and torch.cuda.memory_stats().get("allocation.all.allocated")
    try:
        return [allocations, *walk(function.module, 0)]
    except Exception:  # Lazy proxies may raise when they are looked at. What cannot be read counts as changed.
        return [object()]


def _kind(value: object) -> object:
    return value if isinstance(value, FunctionType | type) else type(value)


def _members(value: object) -> list[object]:
    members = [one for name, one in list(getattr(value, "__dict__", {}).items()) if not name.startswith("__")]
    if not isinstance(value, FunctionType):
        return [*members, type(value)]
    cells = [cell.cell_contents for cell in value.__closure__ or () if "empty" not in repr(cell)]
    return [*members, *cells, value.__defaults__, sys.modules.get(value.__module__)]


def _position(value: Any) -> object:
    """Of the counters, generators and arrays that libraries provide."""
    if isinstance(value, itertools.count):
        return repr(value)
    if type(value) is random.Random:
        return value.getstate()
    if type(value).__module__.startswith("numpy"):
        reading = getattr(value, "get_state", None)
        return repr(reading() if reading else getattr(getattr(value, "bit_generator", None), "state", value))
    return None
