"""What `lint` knows about a job's own code, for lowering to give the same answers."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from verlc.core.caching import per_run
from verlc.core.trees import ABSENT
from verlc.frontend.project import text_of
from verlc.frontend.settings import Settings
from verlc.lint.checks.choices import may_be_own
from verlc.lint.rules.ignored.known_keys import DEAD_KEY, why_never_read
from verlc.lint.rules.ignored.own_code import OwnCode
from verlc.lint.rules.ignored.unread import unread_groups
from verlc.lint.rules.ignored.user_settings import UserSettings
from verlc.upstream.catalog import default_value
from verlc.upstream.compose.entries import upstream_name
from verlc.upstream.config import Config
from verlc.upstream.lower.state import CodeLine, DeadKey

_STARTS_TRACKER = re.compile(r"Tracking|Tracker|(wandb|swanlab)\.init")
_WORKERS = "actor_rollout_ref."


class LintedCode:
    """An `OwnCodeFacts`. It searches the code only for the keys and names that need it."""

    def __init__(self, config: Config, settings: Settings) -> None:
        self._config, self._settings = config, settings
        self._trainer, self._with_plugins = OwnCode(config), OwnCode(config, _WORKERS)

    def may_define(self, name: str) -> bool:
        return may_be_own(name, self._config)

    def imported_files(self) -> list[Path]:
        return self._with_plugins.imported_files()

    def files_with(self, text: str) -> list[Path]:
        return self._with_plugins.files_with(text)

    def readers(self, key: str) -> list[CodeLine]:
        *sections, name = key.split(".")
        # A name of one word is common in other roles, so its line must also name a config.
        signs = [""] if "_" in name else [*sections[-1:], "config", "cfg"]
        found = [
            (-sum(section in line for section in sections), CodeLine(file, number))
            for file in self._trainer.files_with(name)
            for number, line in _uses(file, name).items()
            if any(sign in line for sign in signs)
        ]
        return [place for _, place in sorted(found)]

    def only_logs(self, key: str) -> bool:
        name = key.rpartition(".")[2]
        reads = [(each, _uses(each.file, name)[each.line]) for each in self.readers(key)]
        # Other objects may have an attribute of the same name, as in `self.group_name`.
        own = re.compile(rf"\bself\.{re.escape(name)}\b")
        places = [place for place, line in reads if not own.search(line) or "config" in line]
        return bool(places) and all(place.line in _tracker_lines(place.file) for place in places)

    def is_harmless(self, key: str) -> bool:
        return self._settings.is_harmless(key)

    def dead_keys(self) -> Iterator[DeadKey]:
        config = self._config
        # Upstream's other entry points use the trainer's workers, even where their code is not on this machine.
        is_shipped = not config.profile.base and upstream_name(config.launch.module) in config.profile.facts("entries")
        in_workers = UserSettings(replace(config, role="trainer")) if is_shipped else self._written
        for key, setting in self._written.settings.items():
            if ignored := why_never_read(setting, in_workers if key.startswith(_WORKERS) else self._written):
                default = default_value(config.profile.base or config.profile, key)
                # An overwritten key, and one whose default follows another, already hold a value that may act.
                keeps_value = ignored.rule is not DEAD_KEY or "${" in str(default)
                acts_as = config.values[key] if keeps_value else None if default is ABSENT else default
                yield DeadKey(key, acts_as, f"it {ignored.predicate(key, config)}")

    def why_unread(self, key: str) -> str | None:
        config = self._config
        if key in self._unread:
            readers = config.profile.id if config.is_stock else "upstream or in the job's own code"
            return f"nothing in {readers} reads it"
        return None

    @cached_property
    def _written(self) -> UserSettings:
        return UserSettings(self._config)

    @cached_property
    def _unread(self) -> set[str]:
        return {setting.key for _, group in unread_groups(self._written)[0] for setting in group}


@per_run
def _uses(file: Path, name: str) -> dict[int, str]:
    """The lines that have the name as an attribute or a string, by their numbers."""
    use = re.compile(rf"""^[^#\n]*[."']{re.escape(name)}\b""")
    return {
        number: line for number, line in enumerate(text_of(file).split("\n"), 1) if name in line and use.match(line)
    }


@per_run
def _tracker_lines(file: Path) -> set[int]:
    from verlc.upstream.extract.package import PARSE_ERRORS, parse  # The extractor is slow to import.

    try:
        calls = [node for node in ast.walk(parse(file.read_bytes())) if isinstance(node, ast.Call)]
    except (OSError, *PARSE_ERRORS):
        return set()
    starts = (call for call in calls if _STARTS_TRACKER.fullmatch(ast.unparse(call.func)))
    return {line for call in starts for line in range(call.lineno, (call.end_lineno or call.lineno) + 1)}
