"""A job that starts from an adapter has that adapter's rank, alpha and targets, whatever its recipe says."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from verlc.assets.adapters import lora_settings
from verlc.recipe.model import Recipe


def starting_adapters(tree: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each section of a recipe that names one, with its `lora`."""
    for section in ("model", "critic"):
        if (lora := (tree.get(section) or {}).get("lora")) and lora.get("adapter"):
            yield section, lora


def with_adapter_settings(recipe: Recipe, read: Callable[[str, str], Mapping[str, Any]]) -> Recipe:
    """`read` is given a section and the name of its adapter. It returns PEFT's config, or nothing."""
    tree = recipe.model_dump()
    for name, lora in starting_adapters({"model": tree["model"], "critic": recipe.active_critic and tree["critic"]}):
        section = getattr(recipe, name)
        settled = section.lora.model_validate(lora | lora_settings(read(name, lora["adapter"])))
        recipe = recipe.model_copy(update={name: section.model_copy(update={"lora": settled})})
    return recipe
