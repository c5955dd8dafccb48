"""`profiles/keys.json`: which releases have each key, so that questions across releases load no profile."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from verlc.core.files import bundled, read_bundled
from verlc.core.trees import key_and_sections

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
        sections = key_and_sections(".".join(key.split(".")[:-1][:15]))
        return any(self.mark(section, release) == OPEN for section in sections)


@cache
def index_of(system: str) -> Index:
    return Index(**read_bundled(bundled("profiles") / "keys.json")[system])
