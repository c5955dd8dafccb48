"""One name for each upstream key of two jobs, whatever their releases call it."""

from typing import Any

from verlc.core.trees import moved_key
from verlc.tools.migrate.route import Route
from verlc.upstream.config import Config
from verlc.upstream.lower.forks import earlier_names
from verlc.upstream.lower.moves import move_keys
from verlc.upstream.moved_keys import moved_keys, trainer_moves_keys


class RenamedKeys:
    """A job's keys under the names of the later of two releases. Across systems, each keeps its own."""

    def __init__(self, config: Config, other: Config | None) -> None:
        own = config.profile
        theirs = other.profile if other and other.profile.system == own.system else own
        later = theirs if Route(own, theirs).is_upward else own
        self._up, self._down = Route(own, later), Route(later, own)
        self._moves = {**earlier_names(own), **(moved_keys(own) if trainer_moves_keys(own) else {})}
        self._config = move_keys(config, trainer_moves_keys(own)).config
        full = self._up.full_key
        moves = (entry.get("move", {}) for _, entry in self._up.entries("up"))
        self._replaced = {full(old): self._up.key(full(new)) for each in moves for old, new in each.items()}

    def name(self, key: str) -> str:
        """`key` is as the job has it."""
        key = next(filter(None, (moved_key(key, old, new) for old, new in self._moves.items())), key)
        return self._replaced.get(key) or self._up.key(key)

    def value(self, name: str) -> Any:
        old = next((old for old, new in self._replaced.items() if new == name), None)
        # A later release may still accept the old name, so the way down does not always find it.
        key = old or next((key for key in (self._down.key(name), *self._config.values) if self._is(key, name)), name)
        return self._config.get(key)

    def _is(self, key: str, name: str) -> bool:
        return key in self._config.values and key not in self._moves and self._up.key(key) == name
