"""The files that a translation made stand for the source's data and reward. `diff` compares those originals."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from verlc.core.trees import map_text
from verlc.core.unknown import PLACEHOLDER
from verlc.recipe.fields import recipe_fields
from verlc.recipe.normal import RecipeValues
from verlc.upstream.raising.state import HERE, digest

REPORT_NAME = "translate-report.json"


@dataclass(frozen=True)
class StandIn:
    made: dict[str, Any]
    """The translated job's values, by recipe key; null for one that it lacks."""
    original: dict[str, Any]
    """The source's values for the same keys."""
    sha256: dict[str, str]
    """Of each file that holds a part of the original, by its name in the folder."""


def in_folder(value: Any, folder: str) -> Any:
    """With the translation's own files in `folder`."""
    return map_text(value, lambda text: text.replace(HERE, folder))


def from_working_directory(path: str | Path) -> str:
    """It starts with a dot, so that nothing takes it for a hub id."""
    relative = os.path.relpath(os.path.realpath(path))
    return relative if relative.partition("/")[0] in (".", "..") else f"./{relative}"


def _from_folder(folder: Path, text: str) -> str:
    return os.path.normpath(text.replace(HERE, str(folder))) if text.startswith(HERE) else text


def stand_in_beside(input: str, recipe: RecipeValues) -> tuple[StandIn, Mapping[str, str]] | None:
    """That of the translation which `input` is a part of, with its unknowns, unless a part has changed since."""
    folder = Path(input).absolute().parent
    try:
        report = json.loads((folder / REPORT_NAME).read_bytes())
        stand_in = StandIn(**report["stand_in"])
        stand_in = replace(stand_in, original=map_text(stand_in.original, partial(_from_folder, folder.resolve())))
        texts = {name: (folder / name).read_text(encoding="utf-8-sig") for name in stand_in.sha256}
        is_intact = stand_in.sha256 == {name: digest(text) for name, text in texts.items()}
        spellings = (str(folder), str(folder.resolve()), from_working_directory(folder))
        is_used = all(
            recipe.get(key) in [in_folder(value, spelling) for spelling in spellings]
            for key, value in stand_in.made.items()
        )
        unknowns = {found[0]: report["unknowns"][found[0]] for found in PLACEHOLDER.finditer(str(stand_in.original))}
        is_whole = stand_in.original.keys() == stand_in.made.keys() <= recipe_fields().keys()
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
    return (stand_in, unknowns) if is_whole and is_intact and is_used and stand_in.made else None
