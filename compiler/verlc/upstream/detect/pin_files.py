"""The files in which a project may say which release it uses."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from verlc.core.caching import per_run
from verlc.frontend.project import text_of

# The most reliable kinds of file come first.
_FIRM = (
    r"(?:uv|poetry|pdm|Pipfile|pixi)\.lock|pylock(?:\..+)?\.toml",
    r"(?i:.*(?:require|constraints).*)\.(?:txt|in)",
    r"(?:pyproject|pixi)\.toml|setup\.(?:py|cfg)|Pipfile|.*(?:conda|env).*\.ya?ml",
    r"(?i:.*(?:docker|container)file.*)|.*\.def|.*(?:install|setup).*\.sh|Makefile|\.gitmodules",
    r".*\.py",
)
# These may describe another job, or be out of date.
_HINTS = (r"(?i:(?:readme|install|setup).*)\.(?:md|rst|txt)", r".*\.(?:sh|slurm|sbatch|ya?ml|ipynb)")
_SUBFOLDERS = ("requirements", "docker", "env", "envs", "environment", "setup", "infra", "deploy", "modal", "scripts")
_MOST_OF_A_KIND = 200


class PinFile(NamedTuple):
    path: Path
    is_hint: bool


@per_run
def pin_files(folder: Path) -> list[PinFile]:
    names = _names_in(folder)
    listed = [(folder, name) for name in names]
    listed += [(folder / sub, name) for sub in _SUBFOLDERS if sub in names for name in _names_in(folder / sub)]
    kinds = re.compile("|".join(f"({kind})" for kind in (*_FIRM, *_HINTS)))
    by_kind: dict[int, list[Path]] = {}
    for place, name in listed:
        if kind := kinds.fullmatch(f"requirements-{name}" if place.name == "requirements" else name):
            by_kind.setdefault(kind.lastindex or 0, []).append(place / name)
    in_order = sorted(by_kind.items())
    return [PinFile(path, number > len(_FIRM)) for number, paths in in_order for path in paths[:_MOST_OF_A_KIND]]


def submodule_commits(gitmodules: Path, repository: str) -> Iterator[tuple[str, str]]:
    """The path and the commit of each submodule that is this repository, as git's index records them."""
    for section in text_of(gitmodules).split("[submodule"):
        path = re.search(r"(?m)^\s*path *= *(.+?) *$", section)
        if not (path and re.search(rf"(?im)^\s*url *=.*/{repository}(?:\.git)?/? *$", section)):
            continue
        try:
            index = (gitmodules.parent / ".git/index").read_bytes()
        except OSError:
            return
        # An entry has a submodule's mode, three numbers, the commit, one or two words of flags, and the path.
        if entry := re.search(rb"(?s)\0\0\xe0\0.{12}(.{20})(?:..){1,2}" + re.escape(path[1].encode()) + rb"\0", index):
            yield path[1], entry[1].hex()


def _names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208 (names only)
    except OSError:
        return []
