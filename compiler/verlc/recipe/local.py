"""Whether what a recipe names is on this machine."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from importlib.util import find_spec

from verlc.recipe.model import Recipe

DATA_SUFFIXES = (".parquet", ".jsonl", ".json", ".csv", ".tsv")
DATA_FORMATS = "Parquet, JSONL, JSON, CSV or TSV"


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


def is_hub_data(name: str) -> bool:
    """Whether data that is not on this machine is named as `OWNER/NAME[:CONFIG][@SPLIT]`, and not as a file."""
    place = name.partition("@")[0].partition(":")[0]
    return "/" in place and is_hub_id(place) and not place.lower().endswith(DATA_SUFFIXES)


def absent_files(recipe: Recipe) -> Iterator[tuple[str, str]]:
    """The key and the value of each path that `train` would not find from the working directory."""
    model, critic, reward = recipe.model, recipe.critic, recipe.reward
    folders = {
        "model.path": model.path,
        "model.tokenizer": model.tokenizer,
        "model.lora.adapter": model.lora and model.lora.adapter,
        "critic.path": critic and critic.path,
        "critic.lora.adapter": critic and critic.lora and critic.lora.adapter,
        "reward.model.path": reward.model and reward.model.path,
    }
    data = {"data.train": recipe.data.train, "validation.data": recipe.validation.data if recipe.validation else []}
    places = [
        *((key, name) for key, name in folders.items() if name and not is_hub_id(name)),
        *(
            (key, name if is_here(name) else name.rpartition("@")[0] or name)
            for key, names in data.items()
            for name in names
            if not is_hub_data(name)
        ),
        ("data.image_dir", recipe.data.image_dir),
        ("data.prompt_template", recipe.data.prompt_template),
        ("reward.function", None if reward.model else reward.function.rpartition(":")[0]),
    ]
    return ((key, place) for key, place in places if place and not is_here(place))
