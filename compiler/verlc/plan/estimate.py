"""Memory for any job: finding its models' shapes, and choosing the model of memory that applies."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from verlc.errors import InputError
from verlc.plan import own_memory, upstream_memory
from verlc.plan.gpus import Gpu
from verlc.plan.memory import Memory, Shapes
from verlc.plan.model_files import find_config, read_shape
from verlc.plan.subject import Subject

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
    remedy = "give its config.json with --model-config FILE"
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


def memory_of(subject: Subject, shapes: Shapes, gpu: Gpu | None) -> Memory | str:
    """The memory, or why it is not known."""
    if unknown := [key for key in _SIZES if not subject.knows(key)]:
        return f"`{unknown[0]}` is unknown"
    if huge := [key for key in _SIZES if type(size := subject.values.get(key)) is int and size >= 1 << 40]:
        return f"`{huge[0]}` is too large to plan for"
    if subject.layout:
        return upstream_memory.estimate(subject, subject.layout, shapes, gpu)
    return own_memory.estimate(subject, shapes, gpu)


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
