"""Folding an adapter into its base, in float32: a narrower type would round small updates away."""

from pathlib import Path
from typing import Any

import torch

from verlc.recipe.model import Recipe
from verlc_runtime.failures import explained, memory_advice
from verlc_runtime.handoff.source import FinishedRun
from verlc_runtime.models.loading import load_critic, load_policy
from verlc_runtime.models.quiet import quiet_libraries


def save_merged(run: FinishedRun, role: str, out: Path) -> None:
    with quiet_libraries(), memory_advice(f"merging the {role}'s adapter", "it takes 4 bytes a parameter on the host"):
        adapted = _load(run, role)
        _untie(adapted.get_base_model())
        with explained(f"cannot save the merged {role}", "check the free space at --out"):
            adapted.merge_and_unload(safe_merge=True).save_pretrained(out)


def _load(run: FinishedRun, role: str) -> Any:
    """As training loads a model that starts from an adapter."""
    tree, final = run.recipe.model_dump(), run.checkpoint.folder.absolute()
    tree["placement"] = {"device": "cpu", "precision": "float32"}
    tree["sampling"]["overlap"] = False
    if role == "actor":
        tree["model"]["lora"]["adapter"] = str(final)
        tree["model"]["path"] = str(run.base_folder())
        return load_policy(Recipe.model_validate(tree)).model
    critic = tree["critic"]
    critic["lora"]["adapter"] = str(final / role)
    if critic["path"] in (None, tree["model"]["path"]):
        critic["path"], tree["model"]["path"] = None, str(run.base_folder())
    else:
        critic["path"] = str(run.model_folder(critic["path"], {}))
    recipe = Recipe.model_validate(tree)
    assert recipe.critic is not None
    return load_critic(recipe, recipe.critic).model


def _untie(model: Any) -> None:
    """An update to one of two tied matrices must not reach the other."""
    layers = (model.get_input_embeddings(), model.get_output_embeddings())
    if layers[1] is None or not any(hasattr(layer, "base_layer") for layer in layers):
        return
    embedding, head = (getattr(layer, "base_layer", layer) for layer in layers)
    if head.weight is embedding.weight:
        head.weight = torch.nn.Parameter(head.weight.detach().clone())
        model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
