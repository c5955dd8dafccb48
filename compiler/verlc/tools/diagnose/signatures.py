"""The known failures, from `signatures.toml`."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


@dataclass(frozen=True, eq=False)
class Signature:
    """The head of `signatures.toml` explains the fields."""

    id: str
    title: str
    cause: str
    remedy: str
    source: str
    match: tuple[str, ...] = ()
    bare: tuple[str, ...] = ()
    like: str | None = None
    pattern: str = ""
    frames: str = ""
    tier: Literal["cause", "symptom", "aftermath"] = "cause"
    warning: bool = False
    lint: bool = False
    mend: str | None = None


@cache
def _data() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


@cache
def signatures() -> tuple[Signature, ...]:
    entries = {entry["id"]: entry for entry in _data()["signature"]}

    def fragments(entry: dict[str, Any]) -> dict[str, Any]:
        general = entries[entry.get("like", entry["id"])]
        return {name: tuple(general.get(name, ())) for name in ("match", "bare")}

    return tuple(Signature(**entry | fragments(entry)) for entry in entries.values())


def overwritten_keys(profile_id: str) -> list[str]:
    return list(_data()["overwritten"].get(profile_id, ()))


def candidates(message: str) -> list[tuple[Signature, int]]:
    """The signatures that a line's text fits, whatever its traceback, each with its fragment's column."""
    is_error = "Error" in message or "Exception" in message
    present = {fragment for fragment in _fragments(is_error) if fragment in message}
    found = []
    for signature in signatures() if present else ():
        own = [fragment for fragment in (*signature.bare, *signature.match) if fragment in present]
        if own and re.search(signature.pattern, message):
            found.append((signature, message.find(own[0])))
    return found


@cache
def _fragments(is_error: bool) -> frozenset[str]:
    return frozenset(text for each in signatures() for text in (*each.bare, *(each.match if is_error else ())))
