"""Do the parallel sizes divide the parts of the model that they split?"""

from collections.abc import Callable

from verlc.assets.model_config import EXPERT_COUNT, ModelConfig, splits_heads
from verlc.core.diagnostics import Fix, Rule
from verlc.lint.errors import UndecidableError
from verlc.lint.expression import holds
from verlc.lint.file_facts import ModelKeys
from verlc.lint.rules.local_files.local_job import LocalJob
from verlc.lint.view import View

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


def check_roles(job: LocalJob, keys: ModelKeys, model: ModelConfig) -> None:
    job.run(_check_trainer, keys["trainer"], model)
    if "reference" in keys:
        job.run(_check_reference, keys["reference"], model)


def check_rollout(job: LocalJob, model: ModelConfig) -> None:
    if job.value(f"{job.rollout}.name") in ENGINES:
        _check_heads(job, job.key("tensor_parallel"), model, repeats_kv_heads=True)


def _check_reference(job: LocalJob, section: str, model: ModelConfig) -> None:
    is_used = holds("use_reference", View(job.config))
    # With LoRA the actor serves as its own reference.
    if is_used and not job.value(f"{section}.model.path") and not job.number(job.key("model.lora")):
        _check_trainer(job, section, model)


def _check_trainer(job: LocalJob, section: str, model: ModelConfig) -> None:
    strategy, facts = job.value(f"{section}.strategy"), job.overlay["ulysses"]
    if strategy in ("fsdp", "fsdp2") and job.value(f"{section}.padding_free", True):
        for name in facts["keys"]:
            job.run(_check_heads, f"{section}.{name}", model, facts["repeats_kv_heads"])
    elif strategy == "megatron":
        job.run(_check_heads, f"{section}.megatron.tensor_model_parallel_size", model, True)
        job.run(_check_layers, f"{section}.megatron", model)
        job.run(_check_experts, f"{section}.megatron.expert_model_parallel_size", model)


def _check_heads(job: LocalJob, key: str, model: ModelConfig, repeats_kv_heads: bool) -> None:
    size, heads = job.size(key), model.size("num_attention_heads")
    kv_heads = model.size("num_key_value_heads") if model.get("num_key_value_heads") else heads

    def works(size: int) -> bool:
        return splits_heads(size, heads, kv_heads, repeats_kv_heads)

    if heads % size:
        _report(job, key, f"does not divide the model's {heads} attention heads", works)
    elif not works(size):
        relation = "neither divides nor is a multiple of" if repeats_kv_heads else "does not divide"
        _report(job, key, f"{relation} the model's {kv_heads} key-value heads", works)


def _check_layers(job: LocalJob, section: str, model: ModelConfig) -> None:
    if any(job.value(f"{section}.override_transformer_config.{name}") for name in _UNEVEN_STAGES):
        return
    key, virtual_key = f"{section}.pipeline_model_parallel_size", f"{section}.virtual_pipeline_model_parallel_size"
    stages, layers = job.size(key), model.size("num_hidden_layers")
    if layers % stages:
        _report(job, key, f"does not divide the model's {layers} layers", lambda size: layers % size == 0)
    elif stages > 1 and (per_stage := layers // stages) % job.size(virtual_key):
        complaint = f"does not divide the {layers} / {stages} = {per_stage} layers of a pipeline stage"
        _report(job, virtual_key, complaint, lambda size: per_stage % size == 0, is_over_gpus=False)


def _check_experts(job: LocalJob, key: str, model: ModelConfig) -> None:
    experts = model.size(*EXPERT_COUNT)
    if experts % job.size(key):
        _report(job, key, f"does not divide the model's {experts} experts", lambda size: experts % size == 0)


def _report(job: LocalJob, key: str, complaint: str, works: Callable[[int], bool], is_over_gpus: bool = True) -> None:
    size, source = job.size(key), job.source_of(key)
    gpus = _gpus(job) if is_over_gpus else 0
    fitting = [other for other in range(1, 513) if works(other) and gpus % other == 0]
    nearest = [*[other for other in fitting if other < size][-1:], *[other for other in fitting if other > size][:1]]
    remedy = f"use {' or '.join(map(str, nearest))}"
    fix = Fix("set", source, str(nearest[0]))
    is_critics = key.startswith("critic.")
    doubt = "" if is_critics else job.fact("hf.num_attention_heads").doubt
    job.report(MODEL_SPLIT, f"`{source}` is {size}, which {complaint}", [key], remedy, fix=fix, doubt=doubt)


def _gpus(job: LocalJob) -> int:
    """Zero if unknown, which every size divides."""
    try:
        return job.size("trainer.nnodes") * job.size("trainer.n_gpus_per_node")
    except UndecidableError:
        return 0
