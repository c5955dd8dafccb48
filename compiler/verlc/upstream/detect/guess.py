"""Guessing the release from the keys that a job sets, and from how its own config files compose under each."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from verlc.core.caching import per_run
from verlc.core.diagnostics import errors_in
from verlc.core.errors import InputError
from verlc.core.source import Source
from verlc.core.trees import flatten
from verlc.frontend.cluster_paths import local_file
from verlc.frontend.launch import Analysis, Launch, Word
from verlc.upstream.compose import compose
from verlc.upstream.compose.entries import own_program
from verlc.upstream.detect.choice import Choice, StartUpCheck
from verlc.upstream.detect.pins import Pin
from verlc.upstream.profiles import load_profile, profile_ids
from verlc.upstream.profiles.history import releases_with
from verlc.upstream.profiles.index import ABSENT, FILLED, index_of

_KEY = re.compile(r"(\+{0,2}|~)(\w[\w.]*)(?:=|$)")
_NAMES_A_FOLDER = re.compile(r"--config-(?:path|dir)|-c[pd]")
_MISMATCHES = ("unknown-field", "foreign-file-key", "misspelt-file-key")
# One stray key is more likely a typo, which the user should hear of, than a sign of another release.
_TOLERANCE = 1
_NO_CONFIG = 1_000


def within_pin(pin: Pin, launch: Launch, check: StartUpCheck) -> Choice:
    if pin.is_exact:
        return Choice(load_profile(pin.profiles[0]), pin.place)
    names = pin.profiles
    if pin.is_hint:
        everything = profile_ids(load_profile(names[0]).system)
        fitting = _fitting(list(dict.fromkeys([*names, *everything])), launch, check)
        if not (names := [name for name in names if name in fitting]):
            return best_guess(everything, launch, check)
    allowed = None if pin.is_hint else tuple(names)
    choice = best_guess(names, launch, check)
    return choice._replace(reason=f"a guess: {pin.place}", allowed=allowed, is_between=pin.is_between)


def best_guess(names: Sequence[str], launch: Launch, check: StartUpCheck) -> Choice:
    """Of the profiles that fit the job's keys best, the first that refuses the least of it."""
    fitting = _fitting(names, launch, check)
    refused: dict[str, list[str]] = {}
    for name in fitting if len(fitting) > 1 else ():
        refused[name] = _refused(launch, name, check)
        if not refused[name]:
            break
    best = min(refused, key=lambda name: len(refused[name]), default=fitting[0])
    others = tuple(name for name in fitting if name != best)
    reason = "the newest of the releases that the keys fit best" if others else "the keys fit this release best"
    if best != fitting[0]:
        cause = next((key for key in refused[fitting[0]] if key not in refused[best]), refused[fitting[0]][0])
        reason = f"the keys fit {fitting[0]} as well, but it refuses `{cause}`"
    return Choice(load_profile(best), f"a guess: {reason}", guessed=True, other_candidates=others)


def _refused(launch: Launch, name: str, check: StartUpCheck) -> list[str]:
    """The key of each error that a release finds in the job."""
    analysis = Analysis()
    if (config := compose(launch, load_profile(name), analysis)) is None:
        return ["--config-name"] * _NO_CONFIG
    errors, system = errors_in([*analysis.diagnostics, *check(config)]), config.profile.system
    strays = [found for found in errors if found.code == "unknown-field" and not releases_with(found.keys[0], system)]
    counted = (found for found in errors if found not in strays or len(strays) > _TOLERANCE)
    return list(dict.fromkeys(found.keys[0] if found.keys else found.code for found in counted))


def _fitting(names: Sequence[str], launch: Launch, check: StartUpCheck) -> list[str]:
    """The profiles that have the launch's module and the most of its keys."""
    newest = load_profile(names[0])
    # A recipe on disk runs on releases that do not ship it, and may have other keys than those that do.
    module = None if launch.module == newest.module or own_program(launch, launch.module) else launch.module
    if module:
        names = [name for name in names if module in load_profile(name).facts("modules")] or names
    keys = _keys_of(launch)
    if has_files := newest.uses_hydra and _may_have_own_config(launch, newest.module):
        # A key that the files define can be overridden under any release.
        own = _trial(launch, newest.id, check).keys
        keys = {key: prefix for key, prefix in keys.items() if key not in own}
    mismatches = dict(rank(newest.system, keys, module))
    fewest = min(mismatches[name] for name in names)
    fitting = [name for name in names if mismatches[name] == fewest]
    return _matching_files(fitting, launch, check) if has_files else fitting


def rank(system: str, keys: Mapping[str, str], module: str | None = None) -> list[tuple[str, int]]:
    """Each profile's id and number of mismatches, best first and newest first among equals.

    `keys` gives each dotted key's prefix: ``, `+`, `++` or `~`. If `module` is a stock entry point other than the
    trainer, its own keys fit too, and a release that lacks it has one more mismatch.
    """
    index = index_of(system)
    # Hydra's own settings and the placing of config groups say nothing about a release.
    keys = {key: prefix for key, prefix in keys.items() if key.split(".")[0] != "hydra" and not {"@", "/"} & set(key)}
    mismatches = {}
    for release, name in enumerate(index.releases):
        lacks_module = module is not None and module in index.modules and index.modules[module][release] == ABSENT
        marks = {key: index.mark(key, release, module) for key in keys if keys[key] != "++"}
        refused = [key for key, mark in marks.items() if mark == (FILLED if keys[key] == "+" else ABSENT)]
        # EasyR1 lets a plain key into an open map, where Hydra wants a plus.
        refused = [key for key in refused if load_profile(system).uses_hydra or not index.in_open_map(key, release)]
        mismatches[name] = len(refused) + lacks_module
    return sorted(((name, mismatches[name]) for name in profile_ids(system)), key=lambda pair: pair[1])


def _may_have_own_config(launch: Launch, trainer: str) -> bool:
    if launch.document:
        return "defaults" in launch.document.text
    return launch.module != trainer or any(_NAMES_A_FOLDER.match(word.text) for word in launch.words)


def _keys_of(launch: Launch) -> dict[str, str]:
    """Each key that the job sets, with its prefix."""
    keys = {found[2]: found[1] for word in launch.words if (found := _KEY.match(word.text))}
    file = next((w.text.removeprefix("config=") for w in launch.words if w.text.startswith("config=")), None)
    if not (launch.document or file):
        return keys
    from verlc.upstream.compose.files import read_once  # It loads the YAML parser.

    try:
        path = Path(launch.directory, file or "")
        source = launch.document or Source.read(
            path if os.path.exists(path) else local_file(launch, file or "") or path
        )
        data = read_once(source).data
    except InputError:
        return keys  # Composing reports the cause.
    return {**dict.fromkeys(flatten(data) if isinstance(data, dict) else (), ""), **keys}


class FileTrial(NamedTuple):
    keys: frozenset[str]
    """Those that the files set."""
    mismatches: int


def _matching_files(names: list[str], launch: Launch, check: StartUpCheck) -> list[str]:
    """The releases that the files match about as well as they match any. All stay if the first will do."""
    if _trial(launch, names[0], check).mismatches <= _TOLERANCE:
        return names
    counts = {name: _trial(launch, name, check).mismatches for name in names}
    return [name for name in names if counts[name] <= min(counts.values()) + _TOLERANCE]


def _trial(launch: Launch, name: str, check: StartUpCheck) -> FileTrial:
    """Many launches share their files, so each outcome is kept."""
    words = _choosing_files(launch.words)
    document = launch.document and launch.document.name
    trials = _trials(launch.module, tuple(word.text for word in words), launch.directory, launch.sys_path, document)
    if name not in trials:
        analysis = Analysis()
        config = compose(replace(launch, words=words), load_profile(name), analysis)
        keys = frozenset(setting.key for setting in config.settings) if config else frozenset()
        faults = [*analysis.diagnostics, *check(config)] if config and keys else []
        trials[name] = FileTrial(keys, sum(found.code in _MISMATCHES for found in faults) if config else _NO_CONFIG)
    return trials[name]


@per_run
def _trials(*_what_chooses_the_files: object) -> dict[str, FileTrial]:
    return {}


def _choosing_files(words: tuple[Word, ...]) -> tuple[Word, ...]:
    """Hydra's flags with their values, and its search path."""
    values = {word for flag, word in pairwise(words) if re.fullmatch(r"--config-\w+|-c[npd]", flag.text)}
    return tuple(word for word in words if word in values or word.text.startswith(("-", "hydra.searchpath=")))
