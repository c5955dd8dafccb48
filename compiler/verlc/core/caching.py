"""Remembering what was read from disk for one run, and no longer."""

from collections.abc import Callable
from functools import cache
from typing import ParamSpec, TypeVar, cast

_P = ParamSpec("_P")
_R = TypeVar("_R")
_clearers: list[Callable[[], None]] = []


def per_run(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Like `functools.cache`, until `start_run`."""
    cached = cache(function)
    _clearers.append(cached.cache_clear)
    return cast("Callable[_P, _R]", cached)


def start_run() -> None:
    """A process that lives on must notice files that have changed since its last run."""
    for clear in _clearers:
        clear()
