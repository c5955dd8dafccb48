"""Hydra's search path: the profile's stock configs, and the user's folders."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from verlc.compose.draft import Draft
from verlc.profiles import Profile
from verlc.source import Position, Source
from verlc.unknown import is_unknown


class ConfigFile(NamedTuple):
    name: str
    package: str | None
    """From a `# @package` header."""
    data: Mapping[Any, Any]
    """With its defaults list."""
    positions: Mapping[str, Position] | None = None
    """None for a stock config."""


class UnreadableError(Exception):
    """A user's config file cannot be loaded, which has been reported."""


@cache
def _stock_groups(profile: Profile) -> frozenset[str]:
    folders = [name.split("/")[:-1] for name in profile.facts("configs")]
    return frozenset("/".join(folder[:end]) for folder in folders for end in range(1, len(folder) + 1))


def user_config(draft: Draft, name: str, source: Source | None) -> ConfigFile:
    from verlc.compose.files import read_config

    document = read_config(draft, source) if source else None
    if source is None or document is None:
        raise UnreadableError
    header = re.match(r"(?:\s*#\s*@.*)*", source.text.removeprefix("\ufeff")[:512])
    packages = re.findall(r"@package +(\S+)", header[0] if header else "")
    return ConfigFile(name, packages[-1] if packages else None, document.data, document.positions)


class SearchPath:
    """Places are searched in the order in which they were added."""

    def __init__(self, draft: Draft) -> None:
        self.unseen: list[tuple[str, Position | None]] = []
        """The places that are not on this machine, and where each was named."""
        self.skipped: Path | None = None
        """A file that is never found, since it is already in use under another name."""
        self._draft = draft
        self._stock: Mapping[str, Any] = draft.profile.facts("configs")
        self._stock_folder: str = draft.profile.overlay("compose")["config_folder"]
        self._places: list[Path | None] = []
        """None stands for the stock configs."""
        self._loaded: dict[str, ConfigFile] = {}

    def add_stock(self) -> None:
        self._places.append(None)

    def add(self, place: str, named_at: Position | None) -> None:
        """Add a `pkg://` package, or a folder that may be relative to the launch's directory."""
        if place.startswith("pkg://"):
            is_stock = place.removeprefix("pkg://").replace(".", "/").rstrip("/") == self._stock_folder
            folder = Path(self._draft.launch.directory, self._stock_folder) if is_stock else None
        else:
            folder = Path(posixpath.normpath(Path(self._draft.launch.directory, place.removeprefix("file://"))))
            is_stock = folder.as_posix().endswith(f"/{self._stock_folder}")
        if is_stock:
            self.add_stock()
        # People also put their own files beside the stock ones.
        if folder and not is_unknown(str(folder)) and os.path.isdir(folder):  # noqa: PTH112 (never raises)
            self._places.append(folder)
        elif not is_stock:
            self.unseen.append((place, named_at))

    @property
    def has_stock(self) -> bool:
        return None in self._places

    @property
    def starts_with_stock(self) -> bool:
        return self._places[:1] == [None]

    def load(self, name: str) -> ConfigFile | None:
        name = posixpath.normpath(name.removesuffix(".yaml"))
        if name not in self._loaded:
            found = next(filter(None, (self._load_from(place, name) for place in self._places)), None)
            if found is None:
                return None
            self._loaded[name] = found
        return self._loaded[name]

    def is_group(self, name: str) -> bool:
        if "." in name:
            return False
        if self.has_stock and name in _stock_groups(self._draft.profile):
            return True
        return any(place and os.path.isdir(place / name) for place in self._places)  # noqa: PTH112

    def options(self, group: str) -> list[str]:
        group = posixpath.normpath(group)
        stock = (posixpath.split(name) for name in self._stock) if self.has_stock else ()
        names = {name for folder, name in stock if (folder or ".") == group}
        folders = [place / group for place in self._places if place and os.path.isdir(place / group)]  # noqa: PTH112
        return sorted(names | {file.stem for folder in folders for file in folder.glob("*.yaml")})

    def _load_from(self, place: Path | None, name: str) -> ConfigFile | None:
        if place is None:
            facts = self._stock.get(name)
            return ConfigFile(name, facts["package"], facts["document"] or {}) if facts else None
        path = place / f"{name}.yaml"
        if not os.path.isfile(path) or path == self.skipped:  # noqa: PTH113
            return None
        from verlc.compose.files import open_source

        return user_config(self._draft, name, open_source(self._draft, path, None))
