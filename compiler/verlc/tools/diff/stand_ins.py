"""Seeing through the files that a translation made, to the data and the reward that they stand for."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from verlc.core.unknown import PLACEHOLDER, placeholder
from verlc.recipe.fields import recipe_fields
from verlc.tools.diff.meaning import Meaning

REPORT_NAME = "translate-report.json"
HERE = placeholder("translation folder")
"""The start of each such file's path, until the folder is chosen."""


class StandIn(NamedTuple):
    made: dict[str, Any]
    """The translated job's values, by recipe key; None for one that it lacks."""
    original: dict[str, Any]
    """The source's values for the same keys."""
    sha256: dict[str, str]
    """Of each file that holds a part of the original, by its name in the folder."""

    def seen_through(self, meaning: Meaning) -> Meaning:
        return {key: value for key, value in (meaning | self.original).items() if value is not None}


def digest(text: str) -> str:
    return hashlib.sha256(text.replace("\r\n", "\n").encode("utf-8", "surrogateescape")).hexdigest()


def in_folder(value: Any, folder: str) -> Any:
    if isinstance(value, list):
        return [in_folder(item, folder) for item in value]
    return value.replace(HERE, folder) if isinstance(value, str) else value


def stand_in_beside(input: str, meaning: Meaning) -> tuple[StandIn, Mapping[str, str]] | None:
    """That of the translation which `input` is a part of, with its unknowns, unless a part has changed since."""
    folder = Path(input).absolute().parent
    try:
        report = json.loads((folder / REPORT_NAME).read_bytes())
        stand_in = StandIn(**report["stand_in"])
        texts = {name: (folder / name).read_text(encoding="utf-8-sig") for name in stand_in.sha256}
        is_intact = stand_in.sha256 == {name: digest(text) for name, text in texts.items()}
        spellings = (str(folder), str(folder.resolve()))
        is_used = all(
            meaning.get(key) in [in_folder(value, spelling) for spelling in spellings]
            for key, value in stand_in.made.items()
        )
        unknowns = {found[0]: report["unknowns"][found[0]] for found in PLACEHOLDER.finditer(str(stand_in.original))}
        is_whole = stand_in.original.keys() == stand_in.made.keys() <= recipe_fields().keys()
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
    return (stand_in, unknowns) if is_whole and is_intact and is_used and stand_in.made else None
