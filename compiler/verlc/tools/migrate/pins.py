"""Keeping the values that the user left to a default which the target has changed."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from verlc.core.trees import MISSING
from verlc.core.unknown import is_unknown
from verlc.lint.faults import shown
from verlc.lint.rules.ignored.idle import claim_on
from verlc.lint.rules.ignored.written import Written
from verlc.tools.migrate.passage import Passage
from verlc.tools.migrate.route import matches
from verlc.tools.migrate.rules import holds
from verlc.upstream.config import Config, Setting


def pin(passage: Passage) -> None:
    """A value that follows another changed one waits for the next round, by when it may have come right."""
    target, changed = passage.target, dict(_changed(passage))
    for new, key in changed.items():
        if not any(followed in changed for followed in target.origins[new].follows):
            value, now = passage.source.values[key], shown(target.values[new])
            if followed := _followed(passage, key):
                reason = f"it no longer follows `{followed}` by default"
                passage.set(key, new, f"${{{followed}}}", "exact", reason)
            elif not is_unknown(value):
                reason = f"the default in {target.profile.id} is `{now}`"
                passage.set(key, new, value, "exact", reason)


def _changed(passage: Passage) -> Iterator[tuple[str, str]]:
    """The target's key and the source's."""
    source, target, route = passage.source, passage.target, passage.route
    # Whatever the entry point, what the trainer would leave idle needs no pin.
    there = Written(replace(target, role="trainer"))
    moves = {key: route.key(key) if source.role != "other" else key for key in source.values}
    taken = {new for key, new in moves.items() if new != key}
    accounted = {field.target for field in passage.fields.values()}
    for key, new in moves.items():
        value = source.values[key]
        if key in passage.fields or (new == key and key in taken) or value == MISSING or key.endswith("._target_"):
            continue
        if not (_is_default(source, key) and _is_default(target, new)):
            continue
        if after := claim_on(Setting(new, value, None), there):
            # The old default of a key that is no longer read belongs to the one that is.
            is_heir = value is not None and after[0].entry.get("rename") == "safe"
            new = (after[0].twin_of(new) if is_heir else None) or ""
        if not _is_default(target, new) or new in accounted or _is_same(value, target.values[new]):
            continue
        if not claim_on(Setting(key, value, None), passage.written) and not _is_left(passage, key, new):
            yield new, key


def _is_default(config: Config, key: str) -> bool:
    return key in config.origins and config.origins[key].kind == "default"


def _is_same(old: Any, new: Any) -> bool:
    return bool(old == new) or (is_unknown(old) and is_unknown(new))


def _is_left(passage: Passage, *keys: str) -> bool:
    """Whether the overlay says that the old default is meaningless or refused in the target."""
    route = passage.route
    return any(
        any(matches(key, entry["keys"]) for key in keys)
        and holds(entry.get("when"), passage.source, route, step) is not False
        for step, entry in route.entries("unpinned")
    )


def _followed(passage: Passage, key: str) -> str | None:
    """The key that the old default copied. A pin that copies it too stays right when that is edited."""
    value = passage.source.values[key]
    for followed in passage.source.origins[key].follows:
        new = passage.route.key(followed)
        if value == passage.source.values.get(followed, ...) == passage.target.values.get(new, ...):
            return new
    return None
