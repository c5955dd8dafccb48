"""A config together with this machine: the values that can be judged, and the files that they name."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from verlc.core.diagnostics import Diagnostic, Fix, Rule, Severity
from verlc.core.errors import InputError
from verlc.core.source import COMMAND_LINE, Position, Source
from verlc.core.trees import MISSING
from verlc.core.unknown import is_unknown
from verlc.lint.faults import UndecidableError
from verlc.lint.view import View
from verlc.upstream.config import Config


class Scene:
    def __init__(self, config: Config, overlay: str) -> None:
        self.config = config
        self.diagnostics: list[Diagnostic] = []
        self._overlay = overlay
        self._view = View(config)

    @property
    def facts(self) -> Mapping[str, Any]:
        return self.config.profile.overlay(self._overlay)

    @property
    def is_stock(self) -> bool:
        """Whether upstream's own code reads the data and calls the reward, which forks and own trainers often redo."""
        return self.config.is_stock

    @cached_property
    def script(self) -> Source:
        """The file that holds the launch, for what it does besides; empty if there is none."""
        position = self.config.launch.position
        if position and position.file != COMMAND_LINE and os.path.isfile(position.file):
            try:
                return Source.read(position.file)
            except InputError:
                pass
        return Source("", "")

    def attempt(self, check: Callable[..., object], *arguments: Any) -> None:
        """Run a check, which passes if it needs a value that cannot be known or a file that cannot be read."""
        try:
            check(self, *arguments)
        except (UndecidableError, OSError):
            return

    def written(self, key: str, default: Any = None) -> Any:
        """The value, which may have unknown parts. `default` stands in for a key that the release lacks."""
        if self._view.is_excused(key) or self._view.may_be_overridden([key]):
            raise UndecidableError
        return self.config.get(key, default)

    def value(self, key: str, default: Any = None) -> Any:
        value = self.written(key, default)
        if is_unknown(value) or value == MISSING:
            raise UndecidableError
        return value

    def number(self, key: str) -> int | None:
        """A positive whole number, or None for a key that is absent or switched off."""
        value = self.value(key)
        if value is not None and type(value) is not int:
            raise UndecidableError
        return value if value and value > 0 else None

    def size(self, key: str) -> int:
        if (number := self.number(key)) is None:
            raise UndecidableError
        return number

    def variable(self, name: str) -> str | None:
        launch = self.config.launch
        return launch.exports.get(name, launch.environment.variables.get(name))

    def written_at(self, key: str) -> Position | None:
        return self._view.written_at(key)

    def source_of(self, key: str) -> str:
        return self._view.source_of(key)

    def places(self, path: object) -> list[Path]:
        """Where a path could be on this machine: people also start a job from a folder above its script."""
        if not isinstance(path, str) or not path or is_unknown(path) or "://" in path or path.startswith("~"):
            return []
        if path.startswith("/"):
            return [Path(path)]
        launch = self.config.launch
        if is_unknown(launch.directory) or not os.path.isdir(launch.directory):
            return []
        return [Path(folder, path) for folder in dict.fromkeys([launch.directory, *launch.roots])]

    def find(self, path: object) -> Path | None:
        return next(filter(os.path.exists, self.places(path)), None)

    def report(
        self,
        rule: Rule,
        message: str,
        keys: Iterable[str],
        help: str | None = None,
        *,
        fix: Fix | None = None,
        severity: Severity | None = None,
        position: Position | None = None,
    ) -> None:
        """It is placed at the first of `keys` that the user wrote."""
        keys = [self.source_of(key) for key in keys]
        position = position or next(filter(None, map(self.written_at, keys)), self.config.launch.position)
        found = rule.at(position, message, keys=keys, help=help, fix=fix, severity=severity)
        if found not in self.diagnostics:
            self.diagnostics.append(found)


def quoted(*names: object, limit: int = 8) -> str:
    """Names from a user's file, fit for a message of one line."""
    texts = ("".join(char if char.isprintable() else "?" for char in str(name)[:120]) for name in names[:limit])
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(f"`{text}`" for text in texts) + more


def read_head(path: Path, limit: int) -> bytes:
    """At most `limit` bytes. A pipe or device is never opened, as reading it could block."""
    if not path.is_file():
        raise UndecidableError
    with path.open("rb") as file:
        return file.read(limit)
