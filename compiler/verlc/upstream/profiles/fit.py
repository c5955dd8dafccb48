"""How well a job's keys fit each release."""

from collections.abc import Mapping

from verlc.upstream.profiles.index import ABSENT, FILLED, Index, index_of
from verlc.upstream.profiles.profile import profile_ids


def rank(system: str, keys: Mapping[str, str], module: str | None = None) -> list[tuple[str, int]]:
    """Each profile's id and number of misfits, best first and newest first among equals.

    `keys` gives each dotted key's prefix: ``, `+`, `++` or `~`. If `module` is a stock entry point other than the
    trainer, its own keys fit too, and a release that lacks it has one more misfit.
    """
    index = index_of(system)
    # Hydra's own settings and the placing of config groups say nothing about a release.
    keys = {key: prefix for key, prefix in keys.items() if key.split(".")[0] != "hydra" and not {"@", "/"} & set(key)}
    misfits = {}
    for release, name in enumerate(index.releases):
        lacks_module = module is not None and module in index.modules and index.modules[module][release] == ABSENT
        refused = [key for key, prefix in keys.items() if _is_refused(index, release, module, key, prefix)]
        # EasyR1 lets a plain key into an open map, where Hydra wants a plus.
        refused = [key for key in refused if system == "verl" or not index.in_open_map(key, release)]
        misfits[name] = len(refused) + lacks_module
    return sorted(((name, misfits[name]) for name in profile_ids(system)), key=lambda pair: pair[1])


def _is_refused(index: Index, release: int, module: str | None, key: str, prefix: str) -> bool:
    return prefix != "++" and index.mark(key, release, module) == (FILLED if prefix == "+" else ABSENT)
