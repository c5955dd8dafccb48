"""What a profile's facts and overlays say about one key of its stock configs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from verlc.core.trees import ABSENT
from verlc.lint.checks.choices import allowed_names
from verlc.lint.checks.engine import checkers
from verlc.lint.errors import UndecidableError
from verlc.lint.expression import expressions
from verlc.lint.fault_table import CheckGroup, ChoiceCheck, check_groups, checks_in
from verlc.lint.rules.ignored.known_keys import why_ignored
from verlc.lint.rules.ignored.user_settings import UserSettings
from verlc.lint.view import class_and_bases, class_facts
from verlc.upstream.catalog import entry_points, stock_config
from verlc.upstream.config import Config, Setting
from verlc.upstream.dialect import dialect_of
from verlc.upstream.profiles import Profile
from verlc.upstream.profiles.index import index_of


@dataclass(frozen=True)
class Caveat:
    """Why setting a key changes nothing while the others keep their defaults."""

    code: str
    text: str


class StockKey(NamedTuple):
    key: str
    config: Config
    """The first stock config that has the key."""

    @property
    def default(self) -> Any:
        return self.config.get(self.key)

    @property
    def is_section(self) -> bool:
        return self.key not in self.config.values

    @property
    def follows(self) -> list[str]:
        origin = self.config.origins.get(self.key)
        return list(origin.follows) if origin else []

    @property
    def choices(self) -> list[Any]:
        profile = self.config.profile
        defaults = (config.values.get(self.key, self.default) for _, config in trainer_configs(profile))
        # Where each engine has its own default, as for `strategy`, no one check knows all the names.
        if self.config.role == "other" or any(default != self.default for default in defaults):
            return []
        return next((names for _, names in self.choice_checks(stages=[None, "setup"])), [])

    def choice_checks(
        self, stages: Sequence[str | None] = (None, "setup", "training")
    ) -> Iterator[tuple[ChoiceCheck, list[Any]]]:
        """The checks of this key's value, each with the names that it lists."""
        profile = self.config.profile
        for group in (each for each in check_groups(profile) if each.get("by") in (None, *checkers(self.config))):
            for entry in checks_in(group, "choices") if group.get("stage") in stages else ():
                if self._is_checked(expressions(profile).path(entry["key"]), group):
                    with suppress(UndecidableError):
                        yield entry, sorted(set(allowed_names(entry, profile)))

    @property
    def caveat(self) -> Caveat | None:
        setting = Setting(self.key, self.default, None)
        if self.config.role != "trainer" or not (ignored := why_ignored(setting, UserSettings(self.config))):
            return None
        twin = ignored.twin_of(self.key)
        text = f"{'by default ' * ('when' in ignored.entry)}it {ignored.predicate(self.key, self.config)}"
        return Caveat(ignored.rule.code, text + (f"; set `{twin}`" if twin and twin not in text else ""))

    def _is_checked(self, path: str, group: CheckGroup) -> bool:
        """Whether a check of `path` is one of this key. `self.` stands for a section of one of the group's classes."""
        name = path.removeprefix("self")
        if name == path or not self.key.endswith(name):
            return path == self.key
        section = self.key.removesuffix(name)
        classes = class_and_bases(self.config.profile, str(self.config.get(f"{section}._target_")))
        is_named = section in group.get("sections", [section]) and group.get("excluding") not in classes
        return is_named and not classes.isdisjoint(group["classes"])


def trainer_configs(profile: Profile) -> Iterator[tuple[str, Config]]:
    """The trainer's defaults under each engine, the default one first."""
    for name, words in dialect_of(profile).composer.engine_words(profile).items():
        if config := stock_config(profile, profile.module, tuple(words)):
            yield name, config


def has_key(config: Config, key: str) -> bool:
    return config.get(key, ABSENT) is not ABSENT


def find_key(key: str, profile: Profile) -> StockKey | None:
    """The key in the trainer's config, or else in that of another entry point."""
    for _, config in trainer_configs(profile):
        if has_key(config, key):
            return StockKey(key, config)
    elsewhere = index_of(profile.system).module_keys
    # Upstream's own entry points say more about a key than the recipes that borrow it.
    for module in sorted(entry_points(profile), key=lambda module: not module.startswith("verl.trainer.")):
        other = stock_config(profile, module) if key in elsewhere.get(module, ()) else None
        if other and has_key(other, key):
            return StockKey(key, other)
    return None


def is_field(key: str, profile: Profile) -> bool:
    """Whether the class of the key's section declares it, so that `+` can add it."""
    section, _, name = key.rpartition(".")
    targets = (config.get(f"{section}._target_") for _, config in trainer_configs(profile))
    return any(name in class_facts(profile, target).get("fields", ()) for target in targets)


def addable_keys(config: Config) -> Iterator[str]:
    """The keys that a section's class declares and the config lacks."""
    for key, target in config.values.items():
        section, _, name = key.rpartition(".")
        if name == "_target_":
            fields = (f"{section}.{field}" for field in class_facts(config.profile, target).get("fields", ()))
            yield from (field for field in fields if not has_key(config, field))
