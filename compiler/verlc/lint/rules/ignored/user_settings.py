"""The user's settings, compared with the release's defaults."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from verlc.core.trees import key_and_sections
from verlc.core.unknown import is_unknown
from verlc.lint.errors import shown
from verlc.lint.view import View
from verlc.upstream.catalog import default_values
from verlc.upstream.config import Config, Setting

_MAX_NAMED = 3


class UserSettings(View):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        last = {setting.key: setting for setting in config.settings}
        self.settings = {
            key: setting
            for key, setting in last.items()
            if setting.action in ("set", "add") and key in config.values and not is_unknown(key)
            if not self.is_skipped(key)
        }
        """The settings that no later one replaces, and that no diagnostic has explained yet."""

    def explained(self, settings: Iterable[Setting]) -> None:
        for setting in settings:
            self.settings.pop(setting.key, None)

    def value(self, setting: Setting) -> Any:
        """As the user gave it, even where upstream then puts another in its place."""
        is_interpolated = isinstance(setting.value, str | list) and "${" in str(setting.value)
        return self.config.values[setting.key] if is_interpolated else setting.value

    def is_in_file(self, setting: Setting) -> bool:
        return setting.position is not None and setting.position.file.endswith((".yaml", ".yml", ".json"))

    def is_default(self, setting: Setting) -> bool:
        """Under any engine, and whether or not an interpolation is written out."""
        if setting.value in default_values(self.config.profile, setting.key):
            return True
        origin = self.config.origins[setting.key]
        return self.is_in_file(setting) and bool(origin.follows) and origin.kind == "file"

    def is_passed_on(self, key: str) -> bool:
        """Whether a value that the user wrote interpolates the key, or a section around it."""
        return bool(self._followed) and any(outer in self._followed for outer in key_and_sections(key))

    @cached_property
    def _followed(self) -> set[str]:
        origins = (self.config.origins.get(setting.key) for setting in self.config.settings)
        return {key for origin in origins if origin and origin.kind != "derived" for key in origin.follows}

    def sentence(self, settings: Sequence[Setting], predicate: str) -> str:
        """A message on the first setting, which goes on to name the others."""
        first, *others = settings
        value = self.value(first)
        text = f"`{first.key}{'' if is_unknown(value) else '=' + shown(value)}` {predicate}"
        if not others:
            return text
        names = ", ".join(f"`{other.key}`" for other in others[:_MAX_NAMED])
        more = f" and {len(others) - _MAX_NAMED} more" if len(others) > _MAX_NAMED else ""
        return f"{text}; the same goes for {names}{more}"
