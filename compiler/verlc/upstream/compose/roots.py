"""Where a launch's own modules and folders are on this machine."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from verlc.core.unknown import is_unknown
from verlc.frontend.launch import Launch
from verlc.upstream.profiles import Profile

Roots = tuple[str, ...]


def roots_of(launch: Launch, profile: Profile | None = None) -> Roots:
    """The folders that an import may start from, the likeliest first."""
    fork = [str(profile.root)] if profile and profile.root else []
    return tuple(root for root in dict.fromkeys([*launch.roots, launch.directory, *fork]) if not is_unknown(root))


def folder_under(roots: Sequence[str], path: str) -> Path | None:
    folders = _places(["/"] if path.startswith("/") else roots, [path])
    return next((Path(folder) for folder in folders if os.path.isdir(folder)), None)


def file_under(roots: Sequence[str], *paths: str) -> Path | None:
    return next((Path(file) for file in _places(roots, paths) if os.path.isfile(file)), None)


def _places(roots: Sequence[str], paths: Sequence[str]) -> Iterator[str]:
    """A repository of recipes is written to be checked out as verl's `recipe` folder, whatever it is called here."""
    recipes = [path.removeprefix("recipe/") for path in paths if path.startswith("recipe/")]
    places = ((root, path) for group in (paths, recipes) for root in roots for path in group)
    return (os.path.normpath(os.path.join(*place)) for place in places)  # noqa: PTH118 (pathlib is slow)


def module_file(roots: Roots, module: str, *, as_program: bool = False) -> Path | None:
    """The file that importing a dotted module reads, or that `python -m` runs."""
    if not all(module.split(".")):
        return None
    path = module.replace(".", "/")
    return file_under(roots, f"{path}/{'__main__' if as_program else '__init__'}.py", f"{path}.py")
