"""Finding in the project what a job names by its path on the cluster."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path

from verlc.core.unknown import is_unknown
from verlc.frontend.launch import Launch
from verlc.frontend.settings import settings_for


def mapped(launch: Launch, path: str) -> Path | None:
    """Where the `paths` setting puts a path, which may be relative to the launch's directory. It may not exist."""
    if not launch.folders:
        return None
    settings = settings_for(launch.folders[0])
    return settings.local_path(posixpath.normpath(posixpath.join(launch.directory, path))) if settings.paths else None


def ending_like(folders: Sequence[str | Path], path: str) -> Iterator[Path]:
    """What the folders hold under the last parts of a path from elsewhere, longest first.

    A folder's own name may be one of the parts.
    """
    is_remote = path.startswith("/") or is_unknown(path.partition("/")[0])
    if not is_remote or any(path.startswith(f"{folder}/") for folder in folders):
        return
    parts = posixpath.normpath(path).split("/")[-16:]
    for start in range(1, len(parts) + 1):
        for folder in map(Path, folders):
            place = folder.joinpath(*parts[start:])
            # A file's name alone, such as `config.yaml`, says too little.
            is_enough = folder.name == parts[start - 1] or start < len(parts) - (not os.path.isdir(place))
            if is_enough and os.path.exists(place):
                yield place


def local_file(launch: Launch, path: str) -> Path | None:
    """The project's copy of a file that is not on this machine."""
    own = mapped(launch, path)
    whole = path if is_unknown(path.partition("/")[0]) else posixpath.join(launch.directory, path)
    places = [own] if own else ending_like([*launch.folders, *launch.sys_path], whole)
    return next(filter(os.path.isfile, places), None)
