"""Memory for any job: finding its models' shapes, and choosing the model of memory that applies."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from verlc.assets.model_files import find_config, read_shape
from verlc.core.errors import InputError
from verlc.recipe.model import Vllm
from verlc.tools.plan import own_memory, upstream_memory
from verlc.tools.plan.gpus import USUAL_NODE, Gpu
from verlc.tools.plan.memory import Memory, Shapes
from verlc.tools.plan.subject import Subject
from verlc.tools.plan.tuning import tune

_SIZES = (
    "data.max_prompt_tokens",
    "sampling.max_response_tokens",
    "sampling.samples_per_prompt",
    "schedule.prompts_per_iteration",
    "schedule.prompts_per_update",
    "advantage.estimator",
    "model.lora.rank",
    "critic.lora.rank",
)


def shapes_of(subject: Subject, model_config: Path | None) -> tuple[Shapes | None, list[str]]:
    """The shapes, or None, with notes. Only a file that the user names is an error if it cannot be read."""
    model, critic = subject.recipe.model, subject.recipe.active_critic
    remedy = "`verlc plan --model-config FILE` takes its config.json"
    if model_config:
        actor = read_shape(model_config, model.config_overrides)
    elif not subject.knows("model.path"):
        return None, [f"the model is unknown; {remedy}"]
    elif not (path := find_config(model.path)):
        return None, [f"{model.path} is neither a folder here nor in the Hugging Face cache; {remedy}"]
    else:
        try:
            actor = read_shape(path, model.config_overrides)
        except InputError as error:
            return None, [f"{error.message}; {error.remedy}"]
    if not critic or (subject.knows("critic.path") and critic.path in (None, model.path)):
        return Shapes(actor, actor), []
    try:
        if path := find_config(critic.path or ""):
            return Shapes(actor, read_shape(path, {})), []
    except InputError as error:
        return Shapes(actor, actor), [f"{error.message}, so the critic is taken to have the actor's shape"]
    return Shapes(actor, actor), ["the critic's config.json is not at hand, so it is taken to have the actor's shape"]


def _why_unsized(subject: Subject) -> str | None:
    if unknown := [key for key in _SIZES if not subject.knows(key)]:
        return f"`{unknown[0]}` is unknown"
    if huge := [key for key in _SIZES if type(size := subject.values.get(key)) is int and size >= 1 << 40]:
        return f"`{huge[0]}` is too large to plan for"
    return None


def tuned(subject: Subject, shapes: Shapes | None, gpu: Gpu | None) -> Subject:
    """A recipe as a run on this GPU would place it. Sizes stay open while the device or the model is unknown."""
    if subject.layout or _why_unsized(subject):
        return subject
    placement = subject.recipe.placement
    gpu = None if placement.device == "cpu" else gpu
    if placement.engine == "auto":
        placement = placement.model_copy(update={"engine": "vllm" if gpu or placement.vllm != Vllm() else "embedded"})
    recipe = subject.recipe.model_copy(update={"placement": placement})
    if placement.device == "cpu" or (gpu and shapes):
        can_split = not (shapes and shapes.actor.vision_parameters)
        placement = tune(recipe, shapes, gpu, min(placement.workers, USUAL_NODE), can_split)
    return replace(subject, recipe=recipe.model_copy(update={"placement": placement}))


def memory_of(subject: Subject, shapes: Shapes, gpu: Gpu | None) -> Memory | str:
    """The memory, or why it is not known."""
    if why := _why_unsized(subject):
        return why
    if subject.layout:
        return upstream_memory.estimate(subject, subject.layout, shapes, gpu)
    return own_memory.estimate(tuned(subject, shapes, gpu), shapes, gpu)


def omissions(subject: Subject, shapes: Shapes) -> Iterator[str]:
    """What the figures leave out."""
    if shapes.actor.vision_parameters:
        yield "the vision tower's weights are approximate, and its activations are left out"
    if shapes.actor.attention_layers < shapes.actor.layers:
        yield "layers of linear attention are counted as ordinary ones with no KV cache"
    if subject.recipe.reward.model:
        yield "the reward model is left out"
    if subject.layout and (name := subject.layout.engine.get("name", "vllm")) != "vllm":
        yield f"`{name}` is taken to use memory as vLLM does"
