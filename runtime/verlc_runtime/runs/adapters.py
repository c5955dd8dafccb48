"""A run that starts from an adapter has that adapter's rank, alpha and targets, whatever its recipe says."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from verlc.recipe.model import Recipe

ADAPTER_CONFIG = "adapter_config.json"
SET_BY_THE_ADAPTER = {
    "rank": "r",
    "alpha": "lora_alpha",
    "target_modules": "target_modules",
    "exclude_modules": "exclude_modules",
}


def starting_adapters(tree: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each section of a recipe that names one, with its `lora`."""
    for section in ("model", "critic"):
        if (lora := (tree.get(section) or {}).get("lora")) and lora.get("adapter"):
            yield section, lora


def with_adapter_settings(recipe: Recipe, read: Callable[[str, str], Mapping[str, Any]]) -> Recipe:
    """`read` gives PEFT's config for a section's adapter."""
    tree = recipe.model_dump()
    for name, lora in starting_adapters({"model": tree["model"], "critic": recipe.active_critic and tree["critic"]}):
        config, section = read(name, lora["adapter"]), getattr(recipe, name)
        own = {key: config[theirs] for key, theirs in SET_BY_THE_ADAPTER.items() if config.get(theirs)}
        own |= {key: sorted(value) for key, value in own.items() if isinstance(value, set | list)}
        settled = section.lora.model_validate(lora | ({"exclude_modules": None} if own else {}) | own)
        recipe = recipe.model_copy(update={name: section.model_copy(update={"lora": settled})})
    return recipe
