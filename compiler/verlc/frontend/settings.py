"""A project's settings: `verlc.toml`, or `[tool.verlc]` in `pyproject.toml`."""

import os
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from verlc.core.caching import per_run
from verlc.core.errors import SettingsError
from verlc.core.files import parse_toml
from verlc.core.source import Source
from verlc.frontend.project import shown, text_of

BASELINE = "verlc.baseline"
"""It holds JSON, but many research repositories have git ignore `*.json`."""


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_list(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_text, value))


def _table_of(is_item: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and all(map(is_item, value.values()))


_FORMS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "profile": (_is_text, '"verl-0.9.0"'),
    "select": (_is_list, '["unknown-key"]'),
    "ignore": (_is_list, '["unknown-key"]'),
    "per-file-ignores": (_table_of(_is_list), '{ "old/*" = ["unknown-key"] }'),
    "exclude": (_is_list, '["old/*"]'),
    "strict": (lambda value: isinstance(value, bool), "true"),
    "paths": (_table_of(_is_text), '{ "/workspace/project" = "." }'),
    "harmless-keys": (_is_list, '["trainer.my_note"]'),
}


class Settings(NamedTuple):
    file: Path = Path("verlc.toml")
    profile: str | None = None
    select: list[str] | None = None
    ignore: list[str] | None = None
    exclude: list[str] | None = None
    strict: bool = False
    per_file_ignores: Mapping[str, Sequence[str]] = {}
    paths: Mapping[str, str] = {}
    """From a folder on the cluster to the same folder here, which may be relative to `file`."""
    harmless_keys: Sequence[str] = ()

    def excludes(self, input: str) -> bool:
        return any(self._matches(input, pattern) for pattern in self.exclude or ())

    def ignored_in(self, file: str) -> list[str]:
        """The rule patterns that `per-file-ignores` gives for a file."""
        return [code for glob, codes in self.per_file_ignores.items() if self._matches(file, glob) for code in codes]

    def local_path(self, path: str) -> Path | None:
        """Where a path on the cluster is on this machine, by the longest prefix in `paths`. It may not exist."""
        remote = PurePosixPath(path)
        prefixes = [prefix for prefix in self.paths if PurePosixPath(prefix).parts and remote.is_relative_to(prefix)]
        if not prefixes:
            return None
        longest = max(prefixes, key=lambda prefix: len(PurePosixPath(prefix).parts))
        return self.file.parent / os.path.expanduser(self.paths[longest]) / remote.relative_to(longest)

    def is_harmless(self, key: str) -> bool:
        """Whether `harmless-keys` names the key or a section that holds it."""
        return any(fnmatchcase(f"{key}.", f"{pattern.lstrip('+')}.*") for pattern in self.harmless_keys)

    def _matches(self, file: str, pattern: str) -> bool:
        """Whether the pattern matches the file's path from the settings' folder, or a folder on the way."""
        path = Path(os.path.relpath(file, self.file.parent))
        pattern = pattern.removeprefix("./").rstrip("/")
        return any(fnmatchcase(str(part), pattern) for part in (path, *path.parents[:-1]))


@per_run
def settings_for(folder: Path) -> Settings:
    """The nearest settings at or above a folder. Those further up do not add to them."""
    own, shared = folder / "verlc.toml", folder / "pyproject.toml"
    if os.path.isfile(own):
        return _settings(own, _read_toml(own, Source.read(own).text))
    text = text_of(shared)
    tools = _read_toml(shared, text).get("tool") if "verlc" in text else None
    if isinstance(tools, dict) and "verlc" in tools:
        return _settings(shared, tools["verlc"])
    return settings_for(folder.parent) if folder.parent != folder else Settings()


@per_run
def baseline_for(folder: Path) -> Path | None:
    """The nearest baseline at or above a folder, within its repository."""
    if os.path.isfile(folder / BASELINE):
        return folder / BASELINE
    return None if folder.parent == folder or os.path.isdir(folder / ".git") else baseline_for(folder.parent)


def _read_toml(path: Path, text: str) -> dict[str, Any]:
    try:
        return parse_toml(text.removeprefix("\ufeff"))
    except ValueError as error:
        raise SettingsError(f"{shown(path)} is not valid TOML: {error}", "fix that line") from None


def _settings(path: Path, table: Any) -> Settings:
    if not isinstance(table, dict):
        raise SettingsError(f"verlc's settings in {shown(path)} have the wrong form", "write them under `[tool.verlc]`")
    for name, value in table.items():
        if name not in _FORMS:
            remedy = f"the settings are {', '.join(f'`{known}`' for known in _FORMS)}"
            raise SettingsError(f"{shown(path)} has a setting `{name}` that verlc does not know", remedy)
        is_valid, example = _FORMS[name]
        if not is_valid(value):
            raise SettingsError(f"`{name}` in {shown(path)} has the wrong form", f"write it as `{name} = {example}`")
    return Settings(path, **{name.replace("-", "_"): value for name, value in table.items()})
