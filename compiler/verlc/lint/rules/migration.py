"""Old keys that the trainer copies onto their successors before it checks anything."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from verlc.core.trees import MISSING
from verlc.lint import plan
from verlc.lint.faults import BadValueError, unset
from verlc.lint.reader import Reader
from verlc.lint.rules.sections import UNKNOWN_FIELD
from verlc.lint.view import View
from verlc.upstream.config import Origin


def apply(view: View) -> None:
    plan.run(view, "migrations", _migrate)


def _migrate(entry: plan.Entry, reader: Reader) -> None:
    view = reader.view
    for old, new in _moves(entry, view):
        value = view.config.get(old)
        if value is None:
            continue
        if value == MISSING and entry.get("each"):
            view.reject(unset(old))
            continue
        section, _, name = new.rpartition(".")
        holder = reader.read(section)
        if not (isinstance(holder, Mapping) and name in holder):
            complaint = f"is copied to `{new}`, which is not in the config"
            view.reject(BadValueError(UNKNOWN_FIELD, old, complaint, f"write `+{new}` in its place"))
            continue
        view.config = replace(
            view.config,
            tree=_with(view.config.tree, new.split("."), value),
            values={**view.config.values, new: value},
            origins={**view.config.origins, new: Origin("derived", follows=(old,))},
        )


def _moves(entry: plan.Entry, view: View) -> Iterator[tuple[str, str]]:
    old, new = entry["old"], entry["new"]
    if not entry.get("each"):
        yield old, new
    elif isinstance(section := view.config.get(old), Mapping):
        yield from ((f"{old}.{name}", f"{new}.{name}") for name in section)


def _with(tree: Mapping[str, Any], path: list[str], value: Any) -> dict[str, Any]:
    name, *rest = path
    return {**tree, name: _with(tree[name], rest, value) if rest else value}
