"""A release's sites: the places where its code refuses a job, warns, or falls back in silence.

`profiles/ID/sites.json` holds them by file and function. A function that has only moved since the release before is
stored as its name and its first line. `lint` never loads this.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, Literal, NamedTuple, cast

from verlc.core.files import read_bundled
from verlc.upstream.profiles import Profile

Kind = Literal["assert", "raise", "warning", "fallback"]
FILE_NAME = "sites.json"


class Site(NamedTuple):
    file: str
    function: str
    first: int
    last: int
    kind: Kind
    error: str
    """The exception's class, for an `assert` or `raise`."""
    message: str
    """The start of its text, with `{}` for each computed part."""
    keys: tuple[str, ...]
    """What its own condition reads. A class that serves several roles gives one key for each."""
    context: tuple[str, ...]
    """What the branches around it read besides."""


class Function(NamedTuple):
    file: str
    name: str
    """As in `Class.method`, or `<module>`."""
    first: int
    last: int
    keys: tuple[str, ...]
    """Every key that it reads."""
    sites: tuple[Site, ...]


@cache
def functions_of(profile: Profile) -> Mapping[str, list[Function]]:
    """By file, the functions that have a site or read a key. A fork has its base's."""
    if profile.base:
        return functions_of(profile.base)
    files: dict[str, Any] = dict(read_bundled(profile.folder / FILE_NAME))
    keys, before = files.pop("keys"), functions_of(profile.previous) if profile.previous else {}

    def named(places: Iterable[int]) -> tuple[str, ...]:
        return tuple(keys[place] for place in places)

    def function(file: str, name: str, first: int, *own: Any) -> Function:
        if not own:
            return cast("Function", _moved(_namesake(before, file, name), first))
        last, read, stored = own
        sites = (Site._make((file, name, *site, named(near), named(far))) for *site, near, far in stored)
        return Function(file, name, first, last, named(read), tuple(sites))

    return {file: [function(file, *entry) for entry in entries] for file, entries in files.items()}


def sites_of(profile: Profile) -> Iterator[Site]:
    return (site for functions in functions_of(profile).values() for each in functions for site in each.sites)


def function_at(profile: Profile, file: str, line: int, name: str) -> Function | None:
    """The function of a traceback's frame. Where the lines have moved, as in a fork, the nearest one of that name."""
    named = [each for each in functions_of(profile).get(file, ()) if each.name.rpartition(".")[2] == name]
    return min(named, key=lambda each: max(each.first - line, line - each.last), default=None)


def sites_json(functions: Iterable[Function], previous: Profile | None) -> str:
    """A line of keys, which the rest names by their places, and then a line for each of upstream's files."""
    before = functions_of(previous) if previous else {}
    places: dict[str, int] = {}
    files: dict[str, list[Any]] = {}

    def numbered(keys: Iterable[str]) -> list[int]:
        return [places.setdefault(key, len(places)) for key in keys]

    for each in functions:
        entry: list[Any] = [each.name, each.first]
        if _moved(_namesake(before, each.file, each.name), each.first) != each:
            sites = [[*site[2:7], numbered(site.keys), numbered(site.context)] for site in each.sites]
            entry += [each.last, numbered(each.keys), sites]
        files.setdefault(each.file, []).append(entry)
    lines = (f'"{name}":{json.dumps(own, separators=(",", ":"))}' for name, own in {"keys": [*places], **files}.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _namesake(functions: Mapping[str, list[Function]], file: str, name: str) -> Function | None:
    return next((each for each in functions.get(file, ()) if each.name == name), None)


def _moved(function: Function | None, first: int) -> Function | None:
    if function is None:
        return None
    by = first - function.first
    sites = tuple(site._replace(first=site.first + by, last=site.last + by) for site in function.sites)
    return function._replace(first=first, last=function.last + by, sites=sites)
