"""An overlay as a short list of differences from another release's."""

from collections.abc import Mapping
from typing import Any


def extend(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it.

    Tables merge key by key, and a table's `drop` lists what it does not inherit: its keys, or `ARRAY.ID` for one entry
    of an array of tables. There, an entry changes the inherited one with the same `id`, and new entries go first.
    """
    dropped = set(changes.get("drop", ()))
    known = {*base, *(f"{key}.{entry.get('id')}" for key in base if _is_tables(base[key]) for entry in base[key])}
    if unknown := dropped - known:
        raise ValueError(f"an overlay drops what it does not inherit: {sorted(unknown)}")
    merged = {
        key: [entry for entry in value if f"{key}.{entry.get('id')}" not in dropped] if _is_tables(value) else value
        for key, value in base.items()
        if key not in dropped
    }
    for key, change in changes.items():
        inherited = merged.get(key)
        if isinstance(inherited, dict) and isinstance(change, dict):
            merged[key] = extend(inherited, change)
        elif _is_tables(inherited) and _is_tables(change):
            merged[key] = _extend_entries(merged[key], change)
        elif key != "drop":
            merged[key] = change
    return merged


def _is_tables(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _extend_entries(inherited: list[dict[str, Any]], changes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    ids = {entry["id"] for entry in inherited if "id" in entry}
    by_id = {change["id"]: change for change in changes if change.get("id") in ids}
    kept = [extend(entry, by_id[entry["id"]]) if entry.get("id") in by_id else entry for entry in inherited]
    return [*(change for change in changes if change.get("id") not in ids), *kept]
