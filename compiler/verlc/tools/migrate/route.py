"""The releases between two profiles, and what their overlays say changed on the way."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Literal

from verlc.core.errors import VerlcError
from verlc.core.trees import moved_key
from verlc.lint.expression import expressions
from verlc.upstream.lower.forks import earlier_names
from verlc.upstream.profiles import Profile, load_profile
from verlc.upstream.profiles.history import renames_in
from verlc.upstream.profiles.index import index_of
from verlc.upstream.profiles.release import Changes, MigrationEntry

Table = Literal["up", "down", "both", "absent", "unpinned", "unlisted"]


class Route:
    """A release's overlay describes the step up to it, so a step's number is that of the later of its two releases."""

    def __init__(self, source: Profile, target: Profile) -> None:
        if source.system != target.system:
            message = f"the job is for {source.id}, and {target.id} is a release of another system"
            raise VerlcError(message, f"use `verlc translate --to {target.id}`")
        self.source, self.target = source, target
        self._index = index_of(source.system)
        start, self._end = (self._index.releases.index((each.base or each).id) for each in (source, target))
        self.is_upward = self._end >= start
        self.steps = list(range(start + 1, self._end + 1) if self.is_upward else range(start, self._end, -1))

    def release(self, step: int) -> str:
        return self._index.releases[step]

    def entries(self, table: Table) -> Iterator[tuple[int, MigrationEntry]]:
        """Those of one array of tables in `changes`, in the order of travel."""
        for step in self.steps:
            for entry in self._changes(step).get(table, ()):
                if not self._goes_past(entry.get("until")):
                    yield step, entry

    def names(self, step: int) -> Mapping[str, str]:
        return self._changes(step).get("names", {})

    def key(self, key: str, after: int | None = None) -> str:
        """The target's name for a key of the source, or for one as it is called just `after` a step."""
        if after is None and key not in earlier_names(self.target):
            key = earlier_names(self.source).get(key, key)
        for step in self.steps if after is None else self.steps[self.steps.index(after) + 1 :]:
            key = self._moved(key, step)
        return key

    def module(self, module: str) -> str:
        for step in self.steps:
            pairs = self._changes(step).get("modules", {})
            module = (pairs if self.is_upward else {new: old for old, new in pairs.items()}).get(module, module)
        return module

    def drops_module(self, module: str) -> bool:
        """Whether the source ships an entry point that the target does not."""
        shipped = [(each.base or each).facts("entries") for each in (self.source, self.target)]
        return module in shipped[0] and self.module(module) not in shipped[1]

    def is_unlisted(self, key: str) -> bool:
        """Whether the target reads a key that its defaults leave out."""
        return not self.is_upward and any(self.matches(key, entry["keys"]) for _, entry in self.entries("unlisted"))

    def is_open(self, key: str) -> bool:
        return self._index.in_open_map(key, self._end)

    def full_key(self, key: str) -> str:
        return expressions(self.source).path(key)

    def matches(self, key: str, patterns: list[str]) -> bool:
        """Whether one of the glob patterns names the key, or a section around it."""
        return any(fnmatchcase(key, each) or fnmatchcase(key, f"{each}.*") for each in map(self.full_key, patterns))

    def _changes(self, step: int) -> Changes:
        return load_profile(self.release(step)).release.get("changes", {})

    def _goes_past(self, release: str | None) -> bool:
        left = (step - 1 if self.is_upward else step for step in self.steps)
        return any(release == self.release(step) for step in left)

    def _moved(self, key: str, step: int) -> str:
        has = self._index.has
        here, there = (step - 1, step) if self.is_upward else (step, step - 1)
        # Going up, an old name that is still accepted changes too. A key that returns in a later release does not.
        if has(key, there) if not self.is_upward else not has(key, there) and has(key, self._end):
            return key
        renames = renames_in(load_profile(self.release(step)))
        pairs = [(old, new) if self.is_upward else (new, old) for old, new, _ in renames]
        for old, new in sorted(pairs, key=lambda pair: -len(pair[0])):
            if (moved := moved_key(key, old, new)) and (has(moved, there) or not has(key, here)):
                return moved
        return key
