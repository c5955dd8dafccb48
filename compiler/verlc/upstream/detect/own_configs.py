"""What a job's own config files say about its release. Each release is tried by composing the files alone."""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import pairwise

from verlc.core.caching import per_run
from verlc.frontend.launch import Launch, Reading, Word
from verlc.lint import check
from verlc.upstream.compose import compose
from verlc.upstream.config import Config
from verlc.upstream.profiles import load_profile

_MISFITS = ("unknown-field", "foreign-file-key", "misspelt-file-key")
# One stray key is likelier a slip, which the user should hear of, than a sign of another release.
_TOLERANCE = 1
_NO_CONFIG = 1_000_000

_Trial = tuple[frozenset[str], int]
"""The keys that the files set, and how many of them are out of place."""


def without_own(keys: dict[str, str], launch: Launch, name: str) -> dict[str, str]:
    """A key that the files define can be overridden under any release."""
    own, _ = _trial(launch, name)
    return {key: prefix for key, prefix in keys.items() if key not in own}


def fitting(names: list[str], launch: Launch) -> list[str]:
    """The releases that the files fit about as well as they fit any. All stay if the first will do."""
    if _trial(launch, names[0])[1] <= _TOLERANCE:
        return names
    misfits = {name: _trial(launch, name)[1] for name in names}
    return [name for name in names if misfits[name] <= min(misfits.values()) + _TOLERANCE]


def _trial(launch: Launch, name: str) -> _Trial:
    """Many launches share their files, so each outcome is kept."""
    words = _choosing_files(launch.words)
    document = launch.document and launch.document.name
    trials = _trials(launch.module, tuple(word.text for word in words), launch.directory, launch.roots, document)
    if name not in trials:
        reading = Reading()
        config = compose(replace(launch, words=words), load_profile(name), reading)
        trials[name] = _outcome(config, reading) if config else (frozenset(), _NO_CONFIG)
    return trials[name]


@per_run
def _trials(*_what_chooses_the_files: object) -> dict[str, _Trial]:
    return {}


def _outcome(config: Config, reading: Reading) -> _Trial:
    own = frozenset(setting.key for setting in config.settings)
    faults = [*reading.diagnostics, *check(config)] if own else []
    return own, sum(found.code in _MISFITS for found in faults)


def _choosing_files(words: tuple[Word, ...]) -> tuple[Word, ...]:
    """Hydra's flags with their values, and its search path."""
    values = {word for flag, word in pairwise(words) if re.fullmatch(r"--config-\w+|-c[npd]", flag.text)}
    return tuple(word for word in words if word in values or word.text.startswith(("-", "hydra.searchpath=")))
