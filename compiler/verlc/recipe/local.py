"""Whether the files that a recipe names are on this machine."""

from collections.abc import Iterator

from verlc.assets.names import is_here, is_hub_data, is_hub_id
from verlc.recipe.model import Recipe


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
