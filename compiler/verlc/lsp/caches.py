"""Keeping the compiler's caches true and small in a process that lives for days."""

import gc
import sys
from collections.abc import Iterable
from weakref import WeakSet

from verlc.upstream.profiles import Profile

_MAX_FORKS = 8
_MAX_CHECKS = 20_000


class Caches:
    """Much is remembered for each profile and key. Every edit to a fork is a new profile, and typing makes new keys."""

    def __init__(self) -> None:
        self._forks: WeakSet[Profile] = WeakSet()
        self._checks = 0

    def after_check(self, profiles: Iterable[Profile]) -> None:
        self._forks.update(profile for profile in profiles if profile.base)
        self._checks += 1
        if len(self._forks) > _MAX_FORKS or self._checks > _MAX_CHECKS:
            self._forks, self._checks = WeakSet(), 0
            _forget_everything()


def _forget_everything() -> None:
    for name, module in list(sys.modules.items()):
        for member in list(vars(module).values()) if name.startswith("verlc.") else ():
            if hasattr(member, "cache_info"):
                member.cache_clear()
    gc.collect()
