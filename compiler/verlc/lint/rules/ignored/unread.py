"""Whether anything reads a key that upstream's defaults lack, and what its author meant if nothing does."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from typing import Any

from verlc.core.diagnostics import Diagnostic, Fix
from verlc.core.suggest import closest_key
from verlc.core.trees import flatten
from verlc.frontend.omegaconf.interpolate import ABSENT
from verlc.frontend.omegaconf.tree import raw_at
from verlc.lint.rules.ignored.added import UNREAD_KEY
from verlc.lint.rules.ignored.own_code import OwnCode
from verlc.lint.rules.ignored.written import Written, default_tree, stock_value
from verlc.upstream.config import Config, Setting
from verlc.upstream.profiles import Profile, load_profile
from verlc.upstream.profiles.history import explain_absence
from verlc.upstream.verl.compose.engines import best_engine, stock_for_engine

ANYWHERE, IN_WORKERS, UNSURE = "*", "*workers", "?"
"""In `reads.json`, the sections that the source leaves open. scripts/key_reads.py says what each stands for."""

_MOST_FINDINGS = 50


def find_unread(settings: list[Setting], written: Written) -> list[Diagnostic]:
    config = written.config
    upstream = config.profile.base or config.profile
    by_start = defaultdict(list)
    for setting in settings:
        if start := _new_part(setting.key, upstream, config):
            by_start[start].append(setting)
    groups = [_unread_among(group, start, upstream, written) for start, group in by_start.items()]
    unread = [(start, group) for start, group in zip(by_start, groups, strict=True) if group]
    return [found for start, group in unread[:_MOST_FINDINGS] for found in _report(start, group, written)]


def _new_part(key: str, upstream: Profile, config: Config) -> str | None:
    """The key up to its first name that upstream lacks. None if it has them all, or leaves a place to fill."""
    path = key.split(".")
    depth = next((end for end in range(len(path), 0, -1) if stock_value(upstream, path[:end]) is not ABSENT), 0)
    section = stock_value(upstream, path[:depth])
    if depth == len(path) or not (isinstance(section, dict) and section) or path[depth].startswith(("_", "x-")):
        return None
    return None if _is_field(path[: depth + 1], upstream, config) else ".".join(path[: depth + 1])


def _is_field(path: list[str], upstream: Profile, config: Config) -> bool:
    """Whether the section's class declares the name. A class that is not upstream's may declare any."""
    target = raw_at(config.tree, [*path[:-1], "_target_"])
    if not isinstance(target, str):
        return False
    facts = upstream.facts("dataclasses")
    described = facts["classes"].get(facts["aliases"].get(target, target))
    return path[-1] in described["fields"] if described else not target.startswith("verl.")


def _unread_among(group: list[Setting], start: str, upstream: Profile, written: Written) -> list[Setting]:
    config = written.config
    if _upstream_reads(start, upstream, written):
        return []
    code = OwnCode(config, plugins_for=start, whole_project=True)
    if not code.is_in_sight:
        return []
    if not code.uses(start.rpartition(".")[2]):
        return group

    def is_read(name: object) -> bool:
        return code.uses(str(name)) or (upstream.system == "verl" and bool(_readers(str(name), upstream)))

    # Code that names few of a section's keys hands it on whole.
    unread = []
    for setting in group:
        section, _, name = setting.key.rpartition(".")
        siblings = config.get(section) if setting.key != start else None
        if siblings and not is_read(name) and sum(map(is_read, siblings)) * 2 >= len(siblings):
            unread.append(setting)
    return unread


def _upstream_reads(key: str, upstream: Profile, written: Written) -> bool:
    if upstream.system != "verl":
        return False  # EasyR1 reads only the fields that it declares.
    section, _, name = key.rpartition(".")
    if name in written.overlay.get("forwarded", {}).get(section, ()):
        return True
    readers = _readers(name, upstream)
    if written.config.role != "trainer" or name not in _stock_names(upstream):
        return bool(readers)
    # The name is at home in another section, which accounts for the reads that do not say where they look.
    reaches_workers = section.partition(".")[0] not in ("", *written.overlay["open"]["driver_sections"])
    return bool(readers & {section.rpartition(".")[2], ANYWHERE, *([IN_WORKERS] if reaches_workers else [])})


def _readers(name: str, upstream: Profile) -> set[str]:
    return {section for section, names in reads_of(upstream).items() if name in names}


@cache
def reads_of(profile: Profile) -> dict[str, frozenset[str]]:
    recorded = json.loads((profile.folder / "reads.json").read_text(encoding="utf-8"))
    return {owner: frozenset(names.split()) for owner, names in recorded.items()}


@cache
def _stock_names(profile: Profile) -> frozenset[str]:
    """Of this release and of the other system."""
    trees = default_tree(profile), default_tree(load_profile("easyr1"))
    return frozenset(name for tree in trees for key in flatten(tree) for name in key.split("."))


def _report(start: str, group: list[Setting], written: Written) -> list[Diagnostic]:
    config = written.config
    first = group[0]
    help, twin, is_certain = _meant(first.key, config)
    if written.is_in_file(first) and _composing_has_warned(start, twin, config):
        return []
    readers = config.profile.id if config.is_stock else "upstream or in the job's own code"
    message = written.sentence(group, f"has no effect: nothing in {readers} reads it")
    if twin and written.value(first) == config.get(twin):
        help, fix = f"remove it; `{twin}` already has this value", Fix("remove", first.key)
        return [UNREAD_KEY.at(first.position, message, keys=[first.key], help=help, fix=fix, severity="info")]
    if all(written.value(each) is None for each in group):
        return [UNREAD_KEY.at(first.position, message, keys=[first.key], help=help, severity="info")]
    is_free = twin and len(group) == 1 and not written.view.written_at(twin)
    renaming = Fix("rename", first.key, twin, safe=is_certain) if twin and is_free else None
    return [UNREAD_KEY.at(first.position, message, keys=[each.key for each in group], help=help, fix=renaming)]


def _meant(key: str, config: Config) -> tuple[str, str | None, bool]:
    """The help, the key that was most likely meant, and whether that is certain."""
    profile = config.profile
    if absence := explain_absence(key, profile):
        return f"it was {absence.sentence}" + ("" if absence.twin else "; remove it"), absence.twin, True
    added = {setting.key for setting in config.settings if setting.action == "add"}
    known = [other for other in _known_keys(config) if other != key and other not in added]
    if profile.system == "verl" and stock_value(easyr1 := load_profile("easyr1"), key.split(".")) is not ABSENT:
        namesakes = [other for other in known if other.rpartition(".")[2] == key.rpartition(".")[2]]
        twin = easyr1.overlay("compose")["verl_names"].get(key) or closest_key(key, namesakes)
        if twin in known:
            return f"it is EasyR1's key; did you mean `{twin}`?", twin, False
        return "it is EasyR1's key; find the setting under verl's own name", None, False
    if twin := closest_key(key, known):
        return f"did you mean `{twin}`?", twin, False
    return "remove it, or check that the code which reads it is in this launch", None, False


def _known_keys(config: Config) -> Mapping[str, Any]:
    if config.profile.system != "verl":
        return config.values
    return {**flatten(stock_for_engine(config.profile, best_engine(config.profile, config.tree)).tree), **config.values}


def _composing_has_warned(start: str, twin: str | None, config: Config) -> bool:
    """It reports a file's near misses and other releases' keys, except in sections that name a class."""
    section = stock_value(config.profile, start.split(".")[:-1])
    if config.role != "trainer" or not isinstance(section, dict) or "_target_" in section:
        return False
    return twin in config.doubtful or explain_absence(start, config.profile) is not None
