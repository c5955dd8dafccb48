"""What `lint` knows about a job's own code, for lowering to give the same answers."""

from functools import cached_property

from verlc.frontend.settings import Settings
from verlc.lint.checks.choices import may_be_own
from verlc.lint.rules.ignored.known_keys import DEAD_KEY, OVERWRITTEN_KEY, is_revived, why_ignored
from verlc.lint.rules.ignored.unread import unread_groups
from verlc.lint.rules.ignored.user_settings import UserSettings
from verlc.upstream.config import Config


class LintedCode:
    """An `OwnCodeFacts`. It searches the code only when a key or a name is new to the key table."""

    def __init__(self, config: Config, settings: Settings) -> None:
        self._config, self._settings = config, settings

    def may_define(self, name: str) -> bool:
        return may_be_own(name, self._config)

    def is_harmless(self, key: str) -> bool:
        return self._settings.is_harmless(key)

    def why_unread(self, key: str) -> str | None:
        config, setting = self._config, self._written.settings.get(key)
        ignored = setting and why_ignored(setting, self._written)
        if ignored and ignored.rule in (DEAD_KEY, OVERWRITTEN_KEY) and not is_revived(key, config):
            return f"it {ignored.predicate(key, config)}"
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
