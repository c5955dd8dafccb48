"""The releases between two profiles, and what their overlays say changed on the way."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from verlc.core.errors import VerlcError
from verlc.upstream.profiles import Profile, load_profile
from verlc.upstream.profiles.index import index_of

Entry = Mapping[str, Any]

_SHORT_NAMES = {f"{name}.": f"actor_rollout_ref.{name}." for name in ("actor", "model", "ref", "rollout")}


class Route:
    """A release's overlay describes the step up to it, so each step goes by the later of its two releases."""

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

    def entries(self, table: str) -> Iterator[tuple[int, Entry]]:
        """Those of one array of tables in `migration.toml`, in the order of travel."""
        for step in self.steps:
            for entry in _migration(self.release(step)).get(table, ()):
                if not self._goes_past(entry.get("until")):
                    yield step, entry

    def names(self, step: int) -> Mapping[str, str]:
        names: Mapping[str, str] = _migration(self.release(step)).get("names", {})
        return names

    def key(self, key: str, after: int | None = None) -> str:
        """The target's name for a key of the source, or for one as it is called just `after` a step."""
        for step in self.steps if after is None else self.steps[self.steps.index(after) + 1 :]:
            key = self._moved(key, step)
        return key

    def module(self, module: str) -> str:
        for step in self.steps:
            pairs = _migration(self.release(step)).get("modules", {})
            module = (pairs if self.is_upward else {new: old for old, new in pairs.items()}).get(module, module)
        return module

    def drops_module(self, module: str) -> bool:
        """Whether the source ships an entry point that the target does not."""
        shipped = [(each.base or each).facts("entries") for each in (self.source, self.target)]
        return module in shipped[0] and self.module(module) not in shipped[1]

    def is_unlisted(self, key: str) -> bool:
        """Whether the target reads a key that its defaults leave out."""
        return not self.is_upward and any(matches(key, entry["keys"]) for _, entry in self.entries("unlisted"))

    def is_open(self, key: str) -> bool:
        return self._index.in_open_map(key, self._end)

    def _goes_past(self, release: str | None) -> bool:
        left = (step - 1 if self.is_upward else step for step in self.steps)
        return any(release == self.release(step) for step in left)

    def _moved(self, key: str, step: int) -> str:
        has = self._index.has
        here, there = (step - 1, step) if self.is_upward else (step, step - 1)
        # Going up, an old name that is still accepted changes too. A key that only lapses for a while keeps its own.
        if has(key, there) if not self.is_upward else not has(key, there) and has(key, self._end):
            return key
        pairs = [pair if self.is_upward else pair[::-1] for pair in _renames(self.release(step))]
        for old, new in sorted(pairs, key=lambda pair: -len(pair[0])):
            if is_within(key, old):
                moved = new + key[len(old) :]
                if has(moved, there) or not has(key, here):
                    return moved
        return key


def full_key(key: str) -> str:
    """The overlays leave out `actor_rollout_ref.`."""
    return next((whole + key[len(short) :] for short, whole in _SHORT_NAMES.items() if key.startswith(short)), key)


def is_within(key: str, section: str) -> bool:
    return f"{key}.".startswith(f"{section}.")


def matches(key: str, patterns: list[str]) -> bool:
    """Whether one of the glob patterns names the key, or a section around it."""
    return any(fnmatchcase(key, each) or fnmatchcase(key, f"{each}.*") for each in map(full_key, patterns))


def _migration(release: str) -> Mapping[str, Any]:
    return load_profile(release).overlay("migration")


@cache
def _renames(release: str) -> list[tuple[str, str]]:
    changes = load_profile(release).overlay("renames").get("changes", ())
    listed = [pair for change in changes for pair in change.get("renamed", {}).items()]
    return [*listed, *_migration(release).get("moved", {}).items()]
