"""Guessing the release from the keys that a job sets, when nothing names one."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from verlc.core.errors import InputError
from verlc.core.source import Source
from verlc.core.trees import flatten
from verlc.frontend.launch import Launch
from verlc.upstream.compose.entries import own_program
from verlc.upstream.detect.choice import Choice, StartUpCheck
from verlc.upstream.detect.own_configs import matching_files, trial
from verlc.upstream.detect.pins import Pin
from verlc.upstream.profiles import load_profile, profile_ids
from verlc.upstream.profiles.index import ABSENT, FILLED, Index, index_of

_KEY = re.compile(r"(\+{0,2}|~)(\w[\w.]*)(?:=|$)")
_NAMES_A_FOLDER = re.compile(r"--config-(?:path|dir)|-c[pd]")


def within_pin(pin: Pin, launch: Launch, check: StartUpCheck) -> Choice:
    if pin.is_exact:
        return Choice(load_profile(pin.profiles[0]), pin.place)
    return best_guess(pin.profiles, launch, check)._replace(reason=f"a guess: {pin.place}")


def best_guess(names: Sequence[str], launch: Launch, check: StartUpCheck) -> Choice:
    """The newest of the profiles that have the launch's module and the most of its keys."""
    newest = load_profile(names[0])
    # A recipe on disk runs on releases that do not ship it, and may have other keys than those that do.
    module = None if launch.module == newest.module or own_program(launch, launch.module) else launch.module
    if module:
        names = [name for name in names if module in load_profile(name).facts("modules")] or names
    keys = _keys_of(launch)
    if has_files := newest.uses_hydra and _may_have_own_config(launch, newest.module):
        # A key that the files define can be overridden under any release.
        own = trial(launch, newest.id, check).keys
        keys = {key: prefix for key, prefix in keys.items() if key not in own}
    mismatches = dict(rank(newest.system, keys, module))
    fewest = min(mismatches[name] for name in names)
    fitting = [name for name in names if mismatches[name] == fewest]
    first, *other_candidates = matching_files(fitting, launch, check) if has_files else fitting
    reason = (
        "the newest of the releases that the keys fit best" if other_candidates else "the keys fit this release best"
    )
    return Choice(load_profile(first), f"a guess: {reason}", guessed=True, other_candidates=tuple(other_candidates))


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
        refused = [key for key, prefix in keys.items() if _is_refused(index, release, module, key, prefix)]
        # EasyR1 lets a plain key into an open map, where Hydra wants a plus.
        refused = [key for key in refused if load_profile(system).uses_hydra or not index.in_open_map(key, release)]
        mismatches[name] = len(refused) + lacks_module
    return sorted(((name, mismatches[name]) for name in profile_ids(system)), key=lambda pair: pair[1])


def _is_refused(index: Index, release: int, module: str | None, key: str, prefix: str) -> bool:
    return prefix != "++" and index.mark(key, release, module) == (FILLED if prefix == "+" else ABSENT)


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
    from verlc.frontend.yaml import read_yaml  # The YAML parser is slow to load.

    try:
        data = read_yaml(launch.document or Source.read(Path(launch.directory, file or ""))).data
    except InputError:
        return keys  # Composing reports the cause.
    return {**dict.fromkeys(flatten(data) if isinstance(data, dict) else (), ""), **keys}
