"""What a job's own config files say about its release. Each release is tried by composing the files alone."""

import re
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from verlc.core.caching import per_run
from verlc.frontend.launch import Analysis, Launch, Word
from verlc.upstream.compose import compose
from verlc.upstream.detect.choice import StartUpCheck
from verlc.upstream.profiles import load_profile

_MISMATCHES = ("unknown-field", "foreign-file-key", "misspelt-file-key")
# One stray key is more likely a typo, which the user should hear of, than a sign of another release.
_TOLERANCE = 1
_NO_CONFIG = 1_000_000


class FileTrial(NamedTuple):
    keys: frozenset[str]
    """Those that the files set."""
    mismatches: int


def matching_files(names: list[str], launch: Launch, check: StartUpCheck) -> list[str]:
    """The releases that the files match about as well as they match any. All stay if the first will do."""
    if trial(launch, names[0], check).mismatches <= _TOLERANCE:
        return names
    counts = {name: trial(launch, name, check).mismatches for name in names}
    return [name for name in names if counts[name] <= min(counts.values()) + _TOLERANCE]


def trial(launch: Launch, name: str, check: StartUpCheck) -> FileTrial:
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
