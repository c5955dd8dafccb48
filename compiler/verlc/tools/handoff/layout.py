"""Where things go in a bundle, and the run's recipe as it reads from there."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verlc.recipe.model import Data, Recipe
from verlc.tools.handoff.reward import ENTRY, FUNCTIONS
from verlc.upstream.lower.overlay import overlay_of
from verlc.upstream.profiles import Profile

TRAIN, VALIDATION = "data/train.parquet", "data/validation.parquet"
ADAPTER, CRITIC, REWARD_MODEL, OUTPUTS = "model/adapter", "critic", "reward/model", "outputs"
RECIPE = "recipe/recipe.yaml"
_IN_THE_FILES = ("prompt_key", "answer_key", "image_key", "image_dir", "min_pixels", "max_pixels", "prompt_template")
_PATHS = ("model.path", "model.lora.adapter", "critic.path", "reward.model.path", "reward.function")


@dataclass(frozen=True)
class Layout:
    profile: Profile
    adapter: Mapping[str, Any] | None
    """PEFT's config, if the policy travels as a base and an adapter."""

    @property
    def model(self) -> str:
        return "model/base" if self.adapter else "model"

    def recipe(self, source: Recipe) -> Recipe:
        """The job that goes on from the bundle, with paths from its top. Its data and reward are the target's kind."""
        system, tree = self.profile.system, source.model_copy(update={"critic": source.active_critic}).model_dump()
        model, reward = tree["model"], tree["reward"]
        model |= {"path": self.model, "tokenizer": None}
        if self.adapter:
            # vLLM sizes its slots from the job's rank, whatever the adapter says.
            rank = max([self.adapter["r"], *(self.adapter.get("rank_pattern") or {}).values()])
            model["lora"] |= {"adapter": ADAPTER, "rank": rank, "alpha": self.adapter["lora_alpha"]}
        else:
            model |= {"config_overrides": {}, "lora": model["lora"] and {**model["lora"], "adapter": None}}
        if critic := tree["critic"]:
            critic |= {"path": CRITIC, "lora": critic["lora"] and {**critic["lora"], "adapter": None}}
        tree["data"] |= {name: Data.model_fields[name].default for name in (*_IN_THE_FILES, "chat_template")}
        tree["data"] |= {"train": [TRAIN], "layout": system}
        if tree["validation"]:
            tree["validation"]["data"] = [VALIDATION]
        if reward["model"]:
            reward["model"]["path"] = REWARD_MODEL
        else:
            reward |= {"function": f"{ENTRY}:{FUNCTIONS[system]}", "signature": system}
        tree["placement"] |= {"device": "auto", "precision": "auto"}
        if system == "easyr1":
            reward["length_penalty"] = None
        return Recipe.model_validate(tree)


def loads_adapters(profile: Profile) -> bool:
    engine = overlay_of(profile).engines.get("fsdp")
    return bool(profile.system == "verl" and engine and engine.lora and engine.lora.adapter)


def rooted(recipe: Recipe, folder: Path) -> Recipe:
    """A bundle's recipe with whole paths."""
    tree = recipe.model_dump(exclude_defaults=True)
    for key in (*_PATHS, "data.train", "validation.data"):
        *sections, name = key.split(".")
        section = tree
        for each in sections:
            section = section.get(each) or {}
        if isinstance(value := section.get(name), list):
            section[name] = [str(folder / entry) for entry in value]
        elif value and (key != "reward.function" or ":" in value):
            section[name] = str(folder / value)
    return Recipe.model_validate(tree)
