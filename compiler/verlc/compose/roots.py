"""Where a launch's own modules and folders are on this machine."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from verlc.launch import Launch
from verlc.profiles import Profile
from verlc.unknown import is_unknown

Roots = tuple[str, ...]


def roots_of(launch: Launch, profile: Profile | None = None) -> Roots:
    """The folders that an import may start from, the likeliest first."""
    fork = [str(profile.root)] if profile and profile.root else []
    return tuple(root for root in dict.fromkeys([*launch.roots, launch.directory, *fork]) if not is_unknown(root))


def folder_under(roots: Iterable[str], path: str) -> Path | None:
    folders = (os.path.normpath(Path(root, path)) for root in (["/"] if path.startswith("/") else roots))
    return next((Path(folder) for folder in folders if os.path.isdir(folder)), None)


def file_under(roots: Iterable[str], *paths: str) -> Path | None:
    files = (os.path.normpath(Path(root, path)) for root in roots for path in paths)
    return next((Path(file) for file in files if os.path.isfile(file)), None)


def module_file(roots: Roots, module: str, *, as_program: bool = False) -> Path | None:
    """The file that importing a dotted module reads, or that `python -m` runs."""
    if not all(module.split(".")):
        return None
    path = module.replace(".", "/")
    return file_under(roots, f"{path}/{'__main__' if as_program else '__init__'}.py", f"{path}.py")
