"""A project's settings: `verlc.toml`, or `[tool.verlc]` in `pyproject.toml`."""

import os
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from verlc.core.caching import per_run
from verlc.core.errors import SettingsError
from verlc.core.files import parse_toml
from verlc.core.source import Source
from verlc.frontend.project import shown, text_of

_FORMS: dict[str, tuple[type, str]] = {
    "profile": (str, '"verl-0.9.0"'),
    "select": (list, '["unknown-key"]'),
    "ignore": (list, '["unknown-key"]'),
    "exclude": (list, '["old/*"]'),
    "strict": (bool, "true"),
}


class Settings(NamedTuple):
    file: Path = Path("verlc.toml")
    profile: str | None = None
    select: list[str] | None = None
    ignore: list[str] | None = None
    exclude: list[str] | None = None
    strict: bool = False

    def excludes(self, input: str) -> bool:
        """Whether a pattern matches the input's path from the settings' folder, or a folder on the way."""
        path = Path(os.path.relpath(input, self.file.parent))
        patterns = [pattern.rstrip("/") for pattern in self.exclude or ()]
        return any(fnmatchcase(str(part), pattern) for pattern in patterns for part in (path, *path.parents[:-1]))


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
        kind, example = _FORMS[name]
        if not isinstance(value, kind) or (isinstance(value, list) and not all(isinstance(v, str) for v in value)):
            raise SettingsError(f"`{name}` in {shown(path)} has the wrong form", f"write it as `{name} = {example}`")
    return Settings(path, **table)
