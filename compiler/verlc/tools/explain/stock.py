"""What a profile's facts and overlays say about one key of its stock configs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from verlc.core.source import COMMAND_LINE, Position
from verlc.frontend.launch import Environment, Launch, Reading, Word
from verlc.lint import plan
from verlc.lint.faults import BadValueError, UndecidableError, shown
from verlc.lint.reader import Reader
from verlc.lint.rules.ignored import idle
from verlc.lint.rules.ignored.written import outwards
from verlc.lint.view import View
from verlc.upstream.catalog import entry_points
from verlc.upstream.compose import compose
from verlc.upstream.config import Config
from verlc.upstream.profiles import Profile
from verlc.upstream.profiles.index import index_of
from verlc.upstream.verl.compose.engines import engines

_ABSENT = object()


class Caveat(NamedTuple):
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
        return next((names for _, names in self.choice_checks("checks")), [])

    def choice_checks(self, overlay: str) -> Iterator[tuple[Mapping[str, Any], list[Any]]]:
        """Each of an overlay's `choices` entries for this key, with the names that it lists."""
        profile = self.config.profile
        for group in profile.overlay(overlay)["checks"]:
            for entry in group.get("choices", ()):
                if self._is_subject(plan.expressions(profile).path(entry["key"]), group):
                    extracted = profile.facts("choices").get(entry.get("from"), {}).get("values", ())
                    yield entry, sorted({*extracted, *entry.get("of", ())})

    @property
    def caveat(self) -> Caveat | None:
        claims = idle.claims_of(self.config.profile) if self.config.role == "trainer" else {}
        for claim in (claim for outer in outwards(self.key) for claim in claims.get(outer, ())):
            entry, twin = claim.entry, claim.twin_of(self.key)
            is_exempt = "choices" in entry or self.key.rpartition(".")[2] in entry.get("except", ())
            if not is_exempt and self._holds(entry.get("when", "True")):
                says = entry["says"].format(twin=twin, applies=shown(twin and self.config.get(twin)))
                text = f"by default it {says}" if "when" in entry else f"it {says}"
                return Caveat(claim.rule.code, text + (f"; set `{twin}`" if twin and twin not in text else ""))
        return None

    def _holds(self, condition: str) -> bool:
        try:
            return bool(idle.expressions(self.config.profile)[condition].evaluate(Reader(View(self.config))))
        except (BadValueError, UndecidableError):
            return False

    def _is_subject(self, path: str, group: Mapping[str, Any]) -> bool:
        """Whether a check of `path` is one of this key. `self.` stands for a section of one of the group's classes."""
        name = path.removeprefix("self")
        if name == path or not self.key.endswith(name):
            return path == self.key
        section = self.key.removesuffix(name)
        lineage = set(_lineage(self.config.profile, self.config.get(f"{section}._target_")))
        is_named = section in group.get("sections", [section]) and group.get("except") not in lineage
        return is_named and not lineage.isdisjoint(group["classes"])


def _described(profile: Profile, target: Any) -> Mapping[str, Any]:
    facts = profile.facts("dataclasses")
    described: Mapping[str, Any] = facts["classes"].get(facts["aliases"].get(target, target), {})
    return described


def _lineage(profile: Profile, target: Any) -> Iterator[str]:
    if isinstance(target, str):
        yield target.rpartition(".")[2]
        for base in _described(profile, target).get("bases", ()):
            yield from _lineage(profile, base)


@cache
def stock_config(profile: Profile, module: str, words: tuple[str, ...] = ()) -> Config | None:
    placed = tuple(Word(word, Position(COMMAND_LINE, 1, 1)) for word in words)
    return compose(Launch(module, placed, Environment(complete=True), "/"), profile, Reading())


def trainer_configs(profile: Profile) -> Iterator[tuple[str, Config]]:
    """The trainer's defaults under each engine, the default one first."""
    switches: dict[str, list[str]] = {"fsdp": []}
    if profile.system == "verl":
        switches = {engine.name: engine.words_from(engines(profile)[0]) for engine in engines(profile)}
    for name, words in switches.items():
        if config := stock_config(profile, profile.module, tuple(words)):
            yield name, config


def has_key(config: Config, key: str) -> bool:
    return config.get(key, _ABSENT) is not _ABSENT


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
    return any(name in _described(profile, target).get("fields", ()) for target in targets if isinstance(target, str))


def addable_keys(config: Config) -> Iterator[str]:
    """The keys that a section's class declares and the config lacks."""
    for key, target in config.values.items():
        section, _, name = key.rpartition(".")
        if name == "_target_" and isinstance(target, str):
            fields = (f"{section}.{field}" for field in _described(config.profile, target).get("fields", ()))
            yield from (field for field in fields if not has_key(config, field))
