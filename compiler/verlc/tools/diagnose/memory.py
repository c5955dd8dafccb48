"""Overrides for a job that ran out of memory or disk."""

import math

from verlc.tools.diagnose.advisor import MICRO_BATCH, TENSOR_PARALLEL, Advisor, SuggestedOverride

_PARAM_OFFLOAD = "actor.fsdp_config.param_offload|actor.megatron.param_offload|actor.offload.offload_params"
_OPTIMIZER_OFFLOAD = (
    "actor.fsdp_config.optimizer_offload|actor.megatron.optimizer_offload|actor.offload.offload_optimizer"
)
_SMALLER_BATCH = "a smaller micro-batch, which still divides"


def _offload(job: Advisor) -> None:
    job.set(_OPTIMIZER_OFFLOAD, True, "keeps the optimizer in main memory between updates")
    job.set(_PARAM_OFFLOAD, True, "keeps the weights in main memory between uses")


def _free_cache(job: Advisor) -> None:
    job.set("rollout.free_cache_engine", True, "the engine gives up its KV cache while it is idle")


def _smaller_share(job: Advisor) -> None:
    job.shift_share(-0.1, "leaves a tenth more of the GPU outside the KV cache")


def _wider_engine(job: Advisor) -> None:
    size = job.count(TENSOR_PARALLEL)
    if size and job.gpus and job.count("trainer.n_gpus_per_node") % (2 * size) == 0:
        job.double(TENSOR_PARALLEL, "halves the engine's weights per GPU, if it divides the heads")


def _smaller_pass(job: Advisor, role: str) -> None:
    if job.get(f"{role}.log_prob_use_dynamic_bsz"):
        job.halve_budget(f"{role}.log_prob_max_token_len_per_gpu", role)
    else:
        job.halve(f"{role}.log_prob_micro_batch_size_per_gpu", _SMALLER_BATCH)
    job.halve("actor.micro_batch_size_per_device_for_experience", _SMALLER_BATCH)


def _fewer_logits(job: Advisor) -> None:
    job.set("model.use_remove_padding|actor.padding_free", True, "spends no memory on padding")
    if job.has_frame("entropy_from_logits") and job.key("actor.fsdp_config.param_offload"):
        section = "actor.fsdp_config" if job.has_engine_workers else "actor"
        job.set(f"{section}.entropy_from_logits_with_chunking", True, "computes the entropy in pieces")


def loading_memory(job: Advisor) -> None:
    job.set("actor.fsdp.enable_rank0_init", True, "only one rank loads the whole model")
    _offload(job)


def engine_start_memory(job: Advisor) -> None:
    if job.numbers(r"with # dummy requests"):
        job.halve("rollout.max_num_seqs", "warms up with fewer sequences")
    job.set(_PARAM_OFFLOAD, True, "moves the training model out of the engine's way")
    _smaller_share(job)
    if job.has_frame("capture_model"):
        job.set("rollout.enforce_eager", True, "records no CUDA graphs; generation is slower")
    _wider_engine(job)


def wake_up_memory(job: Advisor) -> None:
    _offload(job)
    _smaller_share(job)
    if job.count("model.lora_rank") and job.get("rollout.load_format") == "safetensors":
        job.set("rollout.layered_summon", True, "gathers the adapter one layer at a time")


def generation_memory(job: Advisor) -> None:
    _smaller_share(job)
    job.halve("rollout.max_num_seqs", "fewer sequences at once")
    _offload(job)


def log_prob_memory(job: Advisor) -> None:
    _smaller_pass(job, "rollout")
    _fewer_logits(job)
    job.set(_OPTIMIZER_OFFLOAD, True, "the optimizer is idle in this phase")
    _free_cache(job)


def reference_memory(job: Advisor) -> None:
    # With LoRA, the actor computes the reference with its adapter off, and which sizes it then takes varies.
    for role in ("ref", "rollout") if job.count("model.lora_rank") else ("ref",):
        _smaller_pass(job, role)
    _offload(job)


def actor_memory(job: Advisor) -> None:
    if job.get("actor.use_dynamic_bsz"):
        job.halve_budget("actor.ppo_max_token_len_per_gpu", "actor")
        is_smallest = 0 < job.count("actor.ppo_max_token_len_per_gpu") <= job.min_budget("actor")
    else:
        # The older workers average the loss within each micro-batch.
        caveat = "" if job.has_engine_workers else "; with a mean over tokens, this changes their weights"
        job.halve(MICRO_BATCH, _SMALLER_BATCH + caveat)
        is_smallest = job.count(MICRO_BATCH) == 1
    job.set("model.enable_gradient_checkpointing", True, "recomputes activations instead of keeping them")
    _fewer_logits(job)
    _free_cache(job)
    if is_smallest and job.key("actor.fsdp_config.param_offload"):
        job.set("model.enable_activation_offload", True, "keeps activations in main memory")
    ways = "actor.ulysses_sequence_parallel_size|actor.ulysses_size"
    if is_smallest and job.gpus and job.count(ways) and job.gpus % (2 * job.count(ways)) == 0:
        job.double(ways, "splits each sequence over twice the GPUs, if that divides the heads")
        if job.get("actor.use_dynamic_bsz"):
            least = -(-job.min_budget("actor") // 2)
            job.set("actor.ppo_max_token_len_per_gpu", least, "goes with the split: each GPU's part")


def critic_memory(job: Advisor) -> None:
    is_update = not job.has_frame("compute_values|infer_batch")
    if job.has_engine_workers and (job.get("trainer.use_v1") or not is_update):
        # The field is in the critic's dataclass but not in its YAML (verl/workers/config/critic.py).
        key = "critic.ppo_infer_max_token_len_per_gpu"
        budget = job.count(key) or 32768
        if 0 < job.sequence < budget and job.key("critic.fsdp.param_offload|critic.megatron.param_offload"):
            smaller = max(budget // 2, job.sequence)
            reason = "the budget that the critic reads"
            job.overrides.append(SuggestedOverride(key, smaller, budget, f"++{key}={smaller}", reason))
    elif job.has_engine_workers or job.get("critic.use_dynamic_bsz"):
        job.halve_budget(f"critic.{'ppo' if is_update else 'forward'}_max_token_len_per_gpu", "critic")
    elif is_update:
        job.halve(MICRO_BATCH.replace("actor", "critic"), _SMALLER_BATCH)
    else:
        names = "critic.forward_micro_batch_size_per_gpu|critic.micro_batch_size_per_device_for_experience"
        job.halve(names, _SMALLER_BATCH)
    job.set("critic.model.enable_gradient_checkpointing", True, "recomputes activations")
    _offload(job)


def optimizer_memory(job: Advisor) -> None:
    _free_cache(job)
    if job.get("actor.strategy") == "fsdp2":
        job.set("actor.fsdp_config.offload_policy", True, "steps the optimizer on the CPU, which is slower")
    if job.get("actor.optim.strategy") == "adamw":
        job.set("actor.fsdp.torch_dtype", "bf16", "halves the weights' size; rounding differs")
        job.set("actor.optim.strategy", "adamw_bf16", "goes with bf16 weights")


def _no_merged_model(job: Advisor) -> None:
    contents = job.get("actor.checkpoint.save_contents")
    if isinstance(contents, list) and "model" in contents:
        shards = [part for part in contents if part != "hf_model"]
        job.set("actor.checkpoint.save_contents", shards, "gathers no whole model while saving")


def saving_memory(job: Advisor) -> None:
    _no_merged_model(job)
    _free_cache(job)
    _smaller_share(job)


def saving_host_memory(job: Advisor) -> None:
    _no_merged_model(job)
    job.set("trainer.save_model_only", True, "leaves the optimizer out, so the run cannot be resumed")
    host_memory(job)


def host_memory(job: Advisor) -> None:
    job.halve("data.dataloader_num_workers", "each loader process holds batches of its own")
    job.set(_OPTIMIZER_OFFLOAD, False, "keeps the optimizer on the GPUs, if they have room")


def loader_in_process(job: Advisor) -> None:
    if "nccl" not in job.occurrence.text.lower():
        job.set("data.dataloader_num_workers", 0, "loads data without shared memory")


def keep_fewer_checkpoints(job: Advisor) -> None:
    names = "trainer.max_actor_ckpt_to_keep|trainer.save_limit"
    if job.has_frame("save_checkpoint") and job.count(names) not in (1, 2):
        job.set(names, 2, "deletes older checkpoints as the run goes")


def larger_cache(job: Advisor) -> None:
    job.shift_share(0.1, "gives the engine a tenth more of the GPU")
    job.set(_PARAM_OFFLOAD, True, "moves the training model out of the engine's way")
    _wider_engine(job)


def shorter_context(job: Advisor) -> None:
    if 0 < job.sequence < min(job.numbers(r"seq len \(#\)"), default=0):
        job.set("rollout.max_model_len", job.sequence, "the prompt length plus the response length")
    larger_cache(job)


def share_that_is_free(job: Advisor) -> None:
    free, total = job.numbers(r"\(#/# GiB\)") or (0, 0)
    share, current = total and math.floor(20 * free / total - 0.5) / 20, job.get("rollout.gpu_memory_utilization")
    if isinstance(current, float) and 0.2 <= share < current:
        job.set("rollout.gpu_memory_utilization", share, f"fits in the {free:g} of {total:g} GiB that were free")
    _offload(job)
