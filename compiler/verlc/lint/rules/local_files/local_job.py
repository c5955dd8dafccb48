"""A job's config together with this machine: the values that can be judged, and the files that they name."""

import os
from collections import ChainMap
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

from verlc.assets.reading import CannotTellError
from verlc.assets.search import FileSearch
from verlc.core.diagnostics import Diagnostic, Fix, Rule, Severity
from verlc.core.errors import InputError
from verlc.core.source import COMMAND_LINE, Position, Source
from verlc.core.trees import MISSING
from verlc.core.unknown import is_unknown
from verlc.frontend.cluster_paths import mapped
from verlc.frontend.launch import Launch
from verlc.lint.errors import UndecidableError
from verlc.lint.expression import holds
from verlc.lint.fault_table import fault_table
from verlc.lint.file_facts import ModelKeys
from verlc.lint.reader import Reader
from verlc.lint.view import Fact, View
from verlc.upstream.config import Config
from verlc.upstream.moved_keys import moved_keys, trainer_moves_keys


def file_search(launch: Launch) -> FileSearch:
    """People also start a job from a folder above its script."""
    variables = {**launch.environment.variables, **launch.exports}
    return FileSearch(launch.directory, launch.sys_path, variables, partial(mapped, launch), {})


class LocalJob:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.overlay = fault_table(config.profile)["files"]
        self.rollout = fault_table(config.profile)["names"]["rollout"]
        self.files = file_search(config.launch)
        self.diagnostics: list[Diagnostic] = []
        self._view = View(config)
        self.written_at, self.source_of = self._view.written_at, self._view.source_of

    @cached_property
    def script(self) -> Source:
        """The file that holds the launch, to see what else it does. Empty if there is none."""
        position = self.config.launch.position
        if position and position.file != COMMAND_LINE and os.path.isfile(position.file):
            with suppress(InputError):
                return Source.read(position.file)
        return Source("", "")

    def run(self, check: Callable[..., object], *arguments: Any) -> None:
        """Run a check, which passes if it needs a value that cannot be known or a file that cannot be read."""
        with suppress(UndecidableError, CannotTellError, OSError):
            check(self, *arguments)

    def holds(self, condition: str) -> bool:
        if (answer := holds(condition, self._view)) is None:
            raise UndecidableError
        return answer

    def fact(self, path: str) -> Fact:
        """One of those that a condition can read, such as `hf.model_type`."""
        Reader(self._view).read(path)
        return cast("Fact", self._view.facts[path])

    def key(self, field: str) -> str:
        """The key table's key for a field of a recipe or of the placement, with FSDP. Empty if the release has none."""
        table = self.config.profile.overlay("keys")
        fsdp = table.get("engines", {}).get("fsdp", {})
        rows = ChainMap(fsdp.get("legacy_fields", {}), fsdp.get("fields", {}), table["fields"], table["placement"])
        written = rows.get(field, "")
        head, dot, rest = (written if isinstance(written, str) else written["key"]).partition(".")
        return f"{table['prefixes'].get(head, head)}{dot}{rest}"

    def written(self, key: str, default: Any = None) -> Any:
        """The value, which may have unknown parts. `default` stands in for a key that the release lacks."""
        if self._view.is_skipped(key) or self._view.may_be_overridden([key]):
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

    def old_and_new(self, *keys: str) -> list[str]:
        """Each key, after the old key that the trainer copies over it, if there is one."""
        moves = moved_keys(self.config.profile) if trainer_moves_keys(self.config.profile) else {}
        return [name for key in keys for name in (*(old for old, new in moves.items() if new == key), key)]

    def model_folder(self, keys: ModelKeys) -> Path | None:
        return self.files.find_model(self.value(keys.get("config_path", "")) or self.value(keys["path"]))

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
        doubt: str = "",
    ) -> None:
        """Unless `position` is given, the diagnostic points at the first of `keys` that the user wrote."""
        keys = [self.source_of(key) for key in keys]
        position = position or next(filter(None, map(self.written_at, keys)), self.config.launch.position)
        if doubt and (severity or rule.severity) == "error":
            severity, message = "warning", f"{message}; {doubt}"
        found = rule.at(position, message, keys=keys, help=help, fix=fix, severity=severity)
        if found not in self.diagnostics:
            self.diagnostics.append(found)
