"""The project around an input: the folders above it, and reading the files in them."""

import os
from pathlib import Path
from typing import NamedTuple

from verlc.core.caching import per_run
from verlc.core.source import Position, read_up_to
from verlc.frontend.launch import Assumption

_MARKERS = ("pyproject.toml", "setup.py", "requirements.txt", "verlc.toml", "verl/trainer")


class Project(NamedTuple):
    folders: tuple[Path, ...]
    """From the input's own folder up to the root: the repository's, or without git the nearest folder that looks like
    a project or the working directory, whichever is higher."""

    @classmethod
    def around(cls, input: str | None) -> "Project":
        return _around(input, os.getcwd())  # noqa: PTH109 (pathlib is slow, and each finding asks)

    @property
    def root(self) -> Path:
        return self.folders[-1]


@per_run
def _around(input: str | None, cwd: str) -> Project:
    return _project(Path(os.path.abspath(input)).parent if input else Path(cwd), Path(cwd))


@per_run
def _project(start: Path, cwd: Path) -> Project:
    chain = (start, *start.parents)
    # A `.git` that is a file marks a submodule, which belongs to the repository around it.
    root = next((folder for folder in chain if os.path.isdir(folder / ".git")), None)
    root = root or next((folder for folder in chain if os.path.exists(folder / ".git")), None)
    if root:
        return Project(chain[: chain.index(root) + 1])
    home = Path(os.path.expanduser("~"))
    marked = (at for at, folder in enumerate(chain[:-1]) if folder != home and _has_a_marker(folder))
    return Project(chain[: max(next(marked, 0), chain.index(cwd) if cwd in chain else 0) + 1])


def _has_a_marker(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in _MARKERS)


def text_of(path: Path, most: int = 8 << 20) -> str:
    """A file that may hold a hint. One that is absent or unreadable holds none."""
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            content = read_up_to(file, most)
    except OSError:
        return ""
    # PowerShell's `pip freeze > requirements.txt` writes UTF-16.
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    return content.decode(encoding, "replace").replace("\r\n", "\n")


def started_from(folder: Path, position: Position | None) -> Assumption:
    return Assumption(f"the job is started from {shown(folder)}, where its files are", position)


def shown(path: Path) -> str:
    """Relative to the working directory, if it is near."""
    relative = os.path.relpath(path)
    return str(path) if relative.startswith("../../") else relative
