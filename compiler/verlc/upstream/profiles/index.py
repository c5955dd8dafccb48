"""`profiles/keys.json`: which releases have each key, so that questions across releases load no profile."""

import json
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from verlc.core.files import bundled

# A key's row has one mark for each release.
ABSENT = "."
PRESENT = "o"
FILLED = "x"
"""The default is one value other than null, so Hydra refuses `+` on the key."""
OPEN = "*"
"""An empty map, which users fill."""


class Index(NamedTuple):
    releases: list[str]
    """Oldest first."""
    keys: Mapping[str, str]
    """The trainer's keys and sections, under any engine."""
    modules: Mapping[str, str]
    """The other entry points."""
    module_keys: Mapping[str, Mapping[str, str]]
    """For each of those, the keys in which its config departs from the trainer's."""

    def mark(self, key: str, release: int, module: str | None = None) -> str:
        own = self.module_keys.get(module or "", {})
        if key in own and own[key][release] != ABSENT:
            return own[key][release]
        return self.keys[key][release] if key in self.keys else ABSENT

    def has(self, key: str, release: int) -> bool:
        return self.mark(key, release) != ABSENT

    def in_open_map(self, key: str, release: int) -> bool:
        names = key.split(".")
        return any(self.mark(".".join(names[:depth]), release) == OPEN for depth in range(1, min(len(names), 16)))


@cache
def _indexes() -> dict[str, Index]:
    systems = json.loads((bundled("profiles") / "keys.json").read_bytes())
    return {system: Index(**parts) for system, parts in systems.items()}


def index_of(system: str) -> Index:
    return _indexes()[system]
