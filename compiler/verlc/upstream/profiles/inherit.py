"""An overlay as a short list of differences from the previous release's."""

from collections.abc import Iterator, Mapping
from functools import cache
from operator import methodcaller
from typing import Any

from verlc.core.trees import map_text


def extend(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Tables merge by name, and other values are replaced. A table's `drop` lists what it does not inherit."""
    dropped = alternatives(*changes.get("drop", ()))
    if unknown := [name for name in dropped if name not in base]:
        raise ValueError(f"an overlay drops what it does not inherit: {unknown}")
    merged = {name: value for name, value in base.items() if name not in dropped}
    for written, change in changes.items():
        for name, value in _spelled_out(written, change):
            if isinstance(value, dict):
                inherited = merged.get(name)
                merged[name] = extend(inherited if isinstance(inherited, dict) else {}, value)
            elif name != "drop":
                merged[name] = value
    return merged


@cache
def alternatives(*patterns: str) -> tuple[str, ...]:
    """`a.{b,c}` stands for `a.b` and `a.c`."""
    return tuple(name for pattern in patterns for name, _ in _spelled_out(pattern, None))


def _spelled_out(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """One entry for each alternative in the name. Where the value repeats the braces, it takes the same one."""
    if "{" not in name:
        yield name, value
        return
    inside = name.rpartition("{")[2].partition("}")[0]
    for choice in inside.split(","):
        choose = methodcaller("replace", f"{{{inside}}}", choice)
        yield from _spelled_out(choose(name), map_text(value, choose))
