"""Data sets that the `datasets` library finds: a hub id or a folder, with `:CONFIG` and `@SPLIT`."""

import os
import re
from pathlib import Path
from typing import Any

from verlc.assets.data.files import split_entry
from verlc.assets.data.splits import SPLIT_WORDS
from verlc.assets.names import is_hub_data
from verlc.recipe.model import Recipe, Validation
from verlc_runtime.failures import explained
from verlc_runtime.installation import require


def fetch_split(source: str, split: str | None) -> list[Path]:
    """The Arrow files in the library's cache that hold the split, by default `train`."""
    return [Path(file["filename"]) for file in _load(source, split or "train").cache_files]


def with_hub_validation(recipe: Recipe) -> Recipe:
    """Unless the recipe says otherwise, a hub id without `@SPLIT` is validated on its held-out split."""
    if recipe.data.custom_cls:
        return recipe
    if recipe.validation:
        entries = [_held_out(entry) or entry for entry in recipe.validation.data]
        validation = recipe.validation.model_copy(update={"data": entries})
    elif "validation" not in recipe.model_fields_set and (found := [*filter(None, map(_held_out, recipe.data.train))]):
        validation = Validation(data=found)
    else:
        return recipe
    return recipe.model_copy(update={"validation": validation})


def _held_out(entry: str) -> str | None:
    source, split = split_entry(entry)
    if split or os.path.exists(source) or not is_hub_data(source):
        return None
    splits = list(_load(source, None))
    found = (name for kind in ("validation", "test") for name in splits if re.fullmatch(SPLIT_WORDS[kind], name))
    return next((f"{source}@{name}" for name in found), None)


def _load(source: str, split: str | None) -> Any:
    shown = f"{source}@{split}" if split else source
    require(f"reading {shown}", "datasets")
    import datasets

    name, _, config = (source, "", "") if Path(source).is_dir() else source.partition(":")
    datasets.disable_progress_bars()
    remedy = "check the name, the split, the network and your Hugging Face login, or give local files"
    with explained(f"cannot load the data set {shown}", remedy):
        return datasets.load_dataset(name, config or None, split=split)
