"""Do the parallel sizes divide the parts of the model that they split?"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from verlc.core.diagnostics import Fix, Rule
from verlc.lint.faults import UndecidableError
from verlc.lint.rules.local_files.model_config import Model
from verlc.lint.rules.local_files.scene import Scene

MODEL_SPLIT = Rule(
    "model-split",
    "error",
    """A parallel size does not divide the model's heads, layers or experts.

    Tensor and sequence parallelism give each GPU an equal share of the attention heads; Megatron's pipeline and
    expert parallelism do the same with layers and experts. A size that does not divide them fails only once the
    workers have started (vLLM, Megatron, verl's `verl/models/transformers/monkey_patch.py`).

    Key-value heads may also be fewer than the size, if they divide it. EasyR1's Ulysses does not repeat them, so
    there the size must divide them.""",
)

ENGINES = ("vllm", "sglang")
_UNEVEN_STAGES = (
    "num_layers",
    "num_layers_in_first_pipeline_stage",
    "num_layers_in_last_pipeline_stage",
    "account_for_embedding_in_pipeline_split",
    "account_for_loss_in_pipeline_split",
    "pipeline_model_parallel_layout",
)


def check_rollout(scene: Scene, model: Model) -> None:
    facts = scene.facts["rollout"]
    if scene.value(f"{facts['section']}.name") in ENGINES:
        _check_heads(scene, f"{facts['section']}.{facts['tensor_parallel']}", model, repeats_kv_heads=True)


def check_training(scene: Scene, keys: Mapping[str, str], model: Model) -> None:
    scene.attempt(_check_trainer, keys["trainer"], model)
    if "reference" in keys:
        scene.attempt(_check_reference, keys["reference"], model)


def _check_reference(scene: Scene, section: str, model: Model) -> None:
    is_used = any(map(scene.value, scene.facts["loading"]["reference_switches"]))
    # With LoRA the actor serves as its own reference.
    if is_used and not scene.value(f"{section}.model.path") and not scene.number(scene.facts["lora"]["rank"]):
        _check_trainer(scene, section, model)


def _check_trainer(scene: Scene, section: str, model: Model) -> None:
    strategy = scene.value(f"{section}.strategy")
    if strategy in ("fsdp", "fsdp2"):
        facts = scene.facts["ulysses"]
        if scene.value(f"{section}.padding_free", True):
            for name in facts["keys"]:
                scene.attempt(_check_heads, f"{section}.{name}", model, facts["repeats_kv_heads"])
    elif strategy == "megatron":
        scene.attempt(_check_heads, f"{section}.megatron.tensor_model_parallel_size", model, True)
        scene.attempt(_check_layers, f"{section}.megatron", model)
        scene.attempt(_check_experts, f"{section}.megatron.expert_model_parallel_size", model)


def _check_heads(scene: Scene, key: str, model: Model, repeats_kv_heads: bool) -> None:
    size, heads = scene.size(key), model.count("num_attention_heads")
    kv_heads = model.count("num_key_value_heads") if model.get("num_key_value_heads") else heads

    def works(size: int) -> bool:
        return heads % size == 0 and (kv_heads % size == 0 or (repeats_kv_heads and size % kv_heads == 0))

    if heads % size:
        _report(scene, key, f"does not divide the model's {heads} attention heads", works)
    elif not works(size):
        relation = "neither divides nor is a multiple of" if repeats_kv_heads else "does not divide"
        _report(scene, key, f"{relation} the model's {kv_heads} key-value heads", works)


def _check_layers(scene: Scene, section: str, model: Model) -> None:
    if any(scene.value(f"{section}.override_transformer_config.{name}") for name in _UNEVEN_STAGES):
        return
    key, virtual_key = f"{section}.pipeline_model_parallel_size", f"{section}.virtual_pipeline_model_parallel_size"
    stages, layers = scene.size(key), model.count("num_hidden_layers")
    if layers % stages:
        _report(scene, key, f"does not divide the model's {layers} layers", lambda size: layers % size == 0)
    elif stages > 1 and (each := layers // stages) % scene.size(virtual_key):
        complaint = f"does not divide the {layers} / {stages} = {each} layers of a pipeline stage"
        _report(scene, virtual_key, complaint, lambda size: each % size == 0, is_over_gpus=False)


def _check_experts(scene: Scene, key: str, model: Model) -> None:
    experts = model.count("num_experts", "n_routed_experts", "num_local_experts")
    if experts % scene.size(key):
        _report(scene, key, f"does not divide the model's {experts} experts", lambda size: experts % size == 0)


def _report(scene: Scene, key: str, complaint: str, works: Callable[[int], bool], is_over_gpus: bool = True) -> None:
    size, source = scene.size(key), scene.source_of(key)
    gpus = _gpus(scene) if is_over_gpus else 0
    fitting = [each for each in range(1, 513) if works(each) and gpus % each == 0]
    nearest = [*[each for each in fitting if each < size][-1:], *[each for each in fitting if each > size][:1]]
    remedy = f"use {' or '.join(map(str, nearest))}"
    fix = Fix("set", source, str(nearest[0]))
    scene.report(MODEL_SPLIT, f"`{source}` is {size}, which {complaint}", [key], remedy, fix=fix)


def _gpus(scene: Scene) -> int:
    """Zero if unknown, which every size divides."""
    try:
        return scene.size("trainer.nnodes") * scene.size("trainer.n_gpus_per_node")
    except UndecidableError:
        return 0
