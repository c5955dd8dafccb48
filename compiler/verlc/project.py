"""The project around an input: the folders above it, and its settings."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

from verlc.errors import SettingsError
from verlc.memo import per_run
from verlc.source import Source

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_MARKERS = ("pyproject.toml", "setup.py", "requirements.txt", "verlc.toml", "verl/trainer")


class Project(NamedTuple):
    folders: tuple[Path, ...]
    """From the input's own folder up to the root: the repository's, or without git the nearest folder that looks like
    a project or the working directory, whichever is higher."""

    @classmethod
    def around(cls, input: str | None) -> Project:
        return _project(Path(os.path.abspath(input)).parent if input else Path.cwd(), Path.cwd())  # noqa: PTH100

    @property
    def root(self) -> Path:
        return self.folders[-1]


class Settings(NamedTuple):
    file: Path
    profile: str | None


@per_run
def _project(start: Path, cwd: Path) -> Project:
    chain = (start, *start.parents)
    # A `.git` that is a file marks a submodule, which belongs to the repository around it.
    root = next((folder for folder in chain if os.path.isdir(folder / ".git")), None)  # noqa: PTH112 (never raises)
    root = root or next((folder for folder in chain if os.path.exists(folder / ".git")), None)  # noqa: PTH110
    if root:
        return Project(chain[: chain.index(root) + 1])
    home = Path(os.path.expanduser("~"))  # noqa: PTH111
    marked = (at for at, folder in enumerate(chain[:-1]) if folder != home and _has_a_marker(folder))
    return Project(chain[: max(next(marked, 0), chain.index(cwd) if cwd in chain else 0) + 1])


def _has_a_marker(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in _MARKERS)  # noqa: PTH110 (never raises)


@per_run
def settings_for(folder: Path) -> Settings | None:
    """The nearest `verlc.toml`, or `pyproject.toml` with a `[tool.verlc]` table, at or above a folder."""
    own, shared = folder / "verlc.toml", folder / "pyproject.toml"
    if os.path.isfile(own):  # noqa: PTH113 (never raises)
        return _settings(own, _read_toml(own, Source.read(own).text))
    text = text_of(shared)
    if "verlc" in text and "verlc" in (tools := _read_toml(shared, text).get("tool", {})):
        return _settings(shared, tools["verlc"])
    return settings_for(folder.parent) if folder.parent != folder else None


def text_of(path: Path, most: int = 8 << 20) -> str:
    """A file that may hold a hint. One that is absent or unreadable holds none."""
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            content = file.read(most)
    except OSError:
        return ""
    # PowerShell's `pip freeze > requirements.txt` writes UTF-16.
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    return content.decode(encoding, "replace").replace("\r\n", "\n")


def shown(path: Path) -> str:
    """Relative to the working directory, if it is near."""
    relative = os.path.relpath(path)
    return str(path) if relative.startswith("../../") else relative


def _read_toml(path: Path, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text.removeprefix("\ufeff"))
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{shown(path)} is not valid TOML: {error}", "mend that line") from None


def _settings(path: Path, table: Any) -> Settings:
    example = 'the one setting is `profile`, as in `profile = "verl-0.9.0"`'
    if not isinstance(table, dict) or not isinstance(table.get("profile", ""), str):
        raise SettingsError(f"verlc's settings in {shown(path)} have the wrong form", example)
    if unknown := sorted(table.keys() - {"profile"}):
        raise SettingsError(f"{shown(path)} has a setting `{unknown[0]}` that verlc does not know", example)
    return Settings(path, table.get("profile"))
