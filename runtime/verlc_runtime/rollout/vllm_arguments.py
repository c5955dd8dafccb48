"""The arguments of `vllm.LLM` for a recipe."""

from typing import Any

from verlc.recipe.batches import ceil_div
from verlc.recipe.limits import vllm_sequence_limit
from verlc.recipe.model import Recipe
from verlc_runtime.models.sources import cached_commit, locate, overrides_for_vllm

LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
# vLLM decodes more sequences than this without CUDA graphs, unless it is told otherwise.
LARGEST_DEFAULT_GRAPH = 512


def engine_arguments(recipe: Recipe, longest: int, adapter: dict[str, Any] | None) -> dict[str, Any]:
    """`adapter` is PEFT's config."""
    model, placement, settings = recipe.model, recipe.placement, recipe.placement.vllm
    return {
        "model": locate(model.path),
        "tokenizer": locate(model.tokenizer or model.path),
        "trust_remote_code": model.trust_remote_code,
        "hf_overrides": overrides_for_vllm(model, longest),
        "revision": cached_commit(model.path),
        # Without it, vLLM would look for the model's commit in the repository of `model.tokenizer`.
        "tokenizer_revision": model.tokenizer and cached_commit(model.tokenizer, "tokenizer_config.json"),
        "dtype": placement.precision,
        "max_model_len": longest,
        "tensor_parallel_size": settings.tensor_parallel,
        "distributed_executor_backend": "mp" if settings.tensor_parallel > 1 else "uni",
        # A share of the card's total. vLLM counts against it only what is taken after it starts.
        "gpu_memory_utilization": settings.memory_share or 0.5,
        "enable_sleep_mode": placement.device == "cuda" and not settings.own_replicas,
        "worker_extension_cls": "verlc_runtime.rollout.receiver.WorkerExtension",
        "weight_transfer_config": {"backend": "verlc-own" if settings.own_replicas else "verlc-shared"},
        "enable_prefix_caching": True,
        "logprobs_mode": "processed_logprobs",
        "generation_config": "vllm",
        "disable_log_stats": True,
        **_concurrency(recipe),
        **(_lora(adapter) if adapter else {}),
        **settings.options,
    }


def adapts_experts(adapter: dict[str, Any]) -> bool:
    """PEFT stacks the adapters of a layer's experts, which vLLM reads only when it is told."""
    return bool(adapter.get("target_parameters"))


def _concurrency(recipe: Recipe) -> dict[str, int]:
    """Enough for a replica's share of the batch to decode together."""
    settings = recipe.placement.vllm
    replicas = settings.own_replicas or recipe.placement.workers // settings.tensor_parallel
    share = ceil_div(recipe.schedule.prompts_per_iteration, replicas) * recipe.sampling.samples_per_prompt
    limit = vllm_sequence_limit(share)
    if settings.options.keys() & {"max_num_seqs", "max_num_batched_tokens"}:
        return {}
    if limit <= LARGEST_DEFAULT_GRAPH or settings.options.keys() & {"compilation_config", "cudagraph_capture_sizes"}:
        return {"max_num_seqs": limit}
    return {"max_num_seqs": limit, "max_cudagraph_capture_size": limit}


def _lora(adapter: dict[str, Any]) -> dict[str, Any]:
    rank = max([adapter["r"], *adapter["rank_pattern"].values()])
    return {
        "enable_lora": True,
        "max_lora_rank": next((allowed for allowed in LORA_RANKS if allowed >= rank), rank),
        "enable_mixed_moe_lora_format": adapts_experts(adapter),
    }
