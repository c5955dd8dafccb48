"""Old keys that the trainer copies to their new names before it checks anything."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from verlc.core.trees import MISSING, is_under
from verlc.lint.checks.sections import UNKNOWN_FIELD
from verlc.lint.errors import BadValueError, unset
from verlc.lint.fault_table import MoveCheck
from verlc.lint.reader import Reader
from verlc.upstream.config import Origin
from verlc.upstream.moved_keys import moved_keys


def copy_old_keys(entry: MoveCheck, reader: Reader) -> None:
    config = reader.view.config
    if not any(value is not None and is_under(key, entry["key"]) for key, value in config.values.items()):
        return
    for old, new in moved_keys(config.profile).items():
        value = config.get(old) if is_under(old, entry["key"]) else None
        if old not in entry["sections"]:
            if value is not None and not isinstance(value, Mapping):
                _copy(old, new, value, reader)
            continue
        for name, item in value.items() if isinstance(value, Mapping) else ():
            if item == MISSING:
                reader.view.reject(unset(f"{old}.{name}"))
            elif item is not None:
                _copy(f"{old}.{name}", f"{new}.{name}", item, reader)


def _copy(old: str, new: str, value: Any, reader: Reader) -> None:
    view, (section, _, name) = reader.view, new.rpartition(".")
    holder = reader.read(section)
    if not (isinstance(holder, Mapping) and name in holder):
        complaint = f"is copied to `{new}`, which is not in the config"
        view.reject(BadValueError(UNKNOWN_FIELD, old, complaint, f"write `+{new}` in its place"))
        return
    view.config = replace(
        view.config,
        tree=_with(view.config.tree, new.split("."), value),
        values={**view.config.values, new: value},
        origins={**view.config.origins, new: Origin("derived", follows=(old,))},
    )


def _with(tree: Mapping[str, Any], path: list[str], value: Any) -> dict[str, Any]:
    name, *rest = path
    return {**tree, name: _with(tree[name], rest, value) if rest else value}
