"""What `lint` knows about a job's own code, for lowering to give the same answers."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from verlc.core.trees import ABSENT
from verlc.frontend.settings import Settings
from verlc.lint.checks.choices import may_be_own
from verlc.lint.rules.ignored.known_keys import DEAD_KEY, why_never_read
from verlc.lint.rules.ignored.unread import unread_groups
from verlc.lint.rules.ignored.user_settings import UserSettings
from verlc.upstream.catalog import default_value
from verlc.upstream.compose.entries import upstream_name
from verlc.upstream.config import Config
from verlc.upstream.lower.state import DeadKey

_WORKERS = "actor_rollout_ref."


class LintedCode:
    """An `OwnCodeFacts`. It searches the code only for the keys and names that need it."""

    def __init__(self, config: Config, settings: Settings) -> None:
        self._config, self._settings = config, settings

    def may_define(self, name: str) -> bool:
        return may_be_own(name, self._config)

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
