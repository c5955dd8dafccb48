"""Whether what a recipe names is on this machine."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from importlib.util import find_spec

from verlc.recipe.model import Recipe

DATA_SUFFIXES = (".parquet", ".jsonl", ".json")


def is_here(place: str) -> bool:
    """Whether a path exists, or the top package of a `pkg://` module is installed. It imports nothing."""
    if not place.startswith("pkg://"):
        # Unlike pathlib's, these never raise on a name that is too long or out of reach.
        return os.path.exists(os.path.expanduser(place))
    package = place.removeprefix("pkg://").partition(".")[0]
    try:
        return is_here(package) or is_here(f"{package}.py") or find_spec(package) is not None
    except ValueError:
        return False


def is_hub_id(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name))


def absent_files(recipe: Recipe) -> Iterator[tuple[str, str]]:
    """The key and the value of each path that `train` would not find from the working directory."""
    model = recipe.model
    folders = {"path": model.path, "tokenizer": model.tokenizer, "lora.adapter": model.lora and model.lora.adapter}
    places = [
        *((f"model.{key}", name) for key, name in folders.items() if name and not is_hub_id(name)),
        *(("data.train", path) for path in recipe.data.train),
        ("data.prompt_template", recipe.data.prompt_template),
        ("reward.function", recipe.reward.function.rpartition(":")[0]),
    ]
    return ((key, place) for key, place in places if place and not is_here(place))
