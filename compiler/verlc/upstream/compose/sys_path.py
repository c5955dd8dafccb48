"""Where a launch's own modules and folders are on this machine."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from verlc.core.unknown import is_unknown
from verlc.frontend.launch import Launch
from verlc.upstream.profiles import Profile

SysPath = tuple[str, ...]


def sys_path_of(launch: Launch, profile: Profile | None = None) -> SysPath:
    """The folders that an import may start from, the most likely first."""
    fork = [str(profile.root)] if profile and profile.root else []
    return tuple(root for root in dict.fromkeys([*launch.sys_path, launch.directory, *fork]) if not is_unknown(root))


def folder_under(sys_path: Sequence[str], path: str) -> Path | None:
    folders = _places(["/"] if path.startswith("/") else sys_path, [path])
    return next((Path(folder) for folder in folders if os.path.isdir(folder)), None)


def file_under(sys_path: Sequence[str], *paths: str) -> Path | None:
    return next((Path(file) for file in _places(sys_path, paths) if os.path.isfile(file)), None)


def _places(sys_path: Sequence[str], paths: Sequence[str]) -> Iterator[str]:
    """A repository of recipes is written to be checked out as verl's `recipe` folder, whatever it is called here."""
    recipes = [path.removeprefix("recipe/") for path in paths if path.startswith("recipe/")]
    places = ((root, path) for group in (paths, recipes) for root in sys_path for path in group)
    return (os.path.normpath(os.path.join(*place)) for place in places)  # noqa: PTH118 (pathlib is slow)


def module_file(sys_path: SysPath, module: str, *, as_program: bool = False) -> Path | None:
    """The file that importing a dotted module reads, or that `python -m` runs."""
    if not all(module.split(".")):
        return None
    path = module.replace(".", "/")
    return file_under(sys_path, f"{path}/{'__main__' if as_program else '__init__'}.py", f"{path}.py")
