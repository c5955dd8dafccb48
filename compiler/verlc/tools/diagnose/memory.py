"""Overrides for a job that ran out of memory or disk."""

import math

from verlc.tools.diagnose.advisor import MICRO_BATCH, TENSOR_PARALLEL, Advisor, Overrides, SuggestedOverride

_PARAM_OFFLOAD = "actor.fsdp_config.param_offload|actor.megatron.param_offload|actor.offload.offload_params"
_OPTIMIZER_OFFLOAD = (
    "actor.fsdp_config.optimizer_offload|actor.megatron.optimizer_offload|actor.offload.offload_optimizer"
)
_SMALLER_BATCH = "a smaller micro-batch, which still divides"


def _offload(job: Advisor) -> Overrides:
    yield from job.set(_OPTIMIZER_OFFLOAD, True, "keeps the optimizer in main memory between updates")
    yield from job.set(_PARAM_OFFLOAD, True, "keeps the weights in main memory between uses")


def _free_cache(job: Advisor) -> Overrides:
    yield from job.set("rollout.free_cache_engine", True, "the engine gives up its KV cache while it is idle")


def _smaller_share(job: Advisor) -> Overrides:
    yield from job.shift_share(-0.1, "leaves a tenth more of the GPU outside the KV cache")


def _wider_engine(job: Advisor) -> Overrides:
    size = job.count(TENSOR_PARALLEL)
    if size and job.gpus and job.count("trainer.n_gpus_per_node") % (2 * size) == 0:
        yield from job.double(TENSOR_PARALLEL, "halves the engine's weights per GPU, if it divides the heads")


def _smaller_pass(job: Advisor, role: str) -> Overrides:
    if job.get(f"{role}.log_prob_use_dynamic_bsz"):
        yield from job.halve_budget(f"{role}.log_prob_max_token_len_per_gpu", role)
    else:
        yield from job.halve(f"{role}.log_prob_micro_batch_size_per_gpu", _SMALLER_BATCH)
    yield from job.halve("actor.micro_batch_size_per_device_for_experience", _SMALLER_BATCH)


def _fewer_logits(job: Advisor) -> Overrides:
    yield from job.set("model.use_remove_padding|actor.padding_free", True, "spends no memory on padding")
    if job.has_frame("entropy_from_logits") and job.key("actor.fsdp_config.param_offload"):
        section = "actor.fsdp_config" if job.has_engine_workers else "actor"
        yield from job.set(f"{section}.entropy_from_logits_with_chunking", True, "computes the entropy in pieces")


def loading_memory(job: Advisor) -> Overrides:
    yield from job.set("actor.fsdp.enable_rank0_init", True, "only one rank loads the whole model")
    yield from _offload(job)


def engine_start_memory(job: Advisor) -> Overrides:
    if job.numbers(r"with # dummy requests"):
        yield from job.halve("rollout.max_num_seqs", "warms up with fewer sequences")
    yield from job.set(_PARAM_OFFLOAD, True, "moves the training model out of the engine's way")
    yield from _smaller_share(job)
    if job.has_frame("capture_model"):
        yield from job.set("rollout.enforce_eager", True, "records no CUDA graphs; generation is slower")
    yield from _wider_engine(job)


def wake_up_memory(job: Advisor) -> Overrides:
    yield from _offload(job)
    yield from _smaller_share(job)
    if job.count("model.lora_rank") and job.get("rollout.load_format") == "safetensors":
        yield from job.set("rollout.layered_summon", True, "gathers the adapter one layer at a time")


def generation_memory(job: Advisor) -> Overrides:
    yield from _smaller_share(job)
    yield from job.halve("rollout.max_num_seqs", "fewer sequences at once")
    yield from _offload(job)


def log_prob_memory(job: Advisor) -> Overrides:
    yield from _smaller_pass(job, "rollout")
    yield from _fewer_logits(job)
    yield from job.set(_OPTIMIZER_OFFLOAD, True, "the optimizer is idle in this phase")
    yield from _free_cache(job)


def reference_memory(job: Advisor) -> Overrides:
    # With LoRA, the actor computes the reference with its adapter off, and which sizes it then takes varies.
    for role in ("ref", "rollout") if job.count("model.lora_rank") else ("ref",):
        yield from _smaller_pass(job, role)
    yield from _offload(job)


def actor_memory(job: Advisor) -> Overrides:
    if job.get("actor.use_dynamic_bsz"):
        yield from job.halve_budget("actor.ppo_max_token_len_per_gpu", "actor")
        is_smallest = 0 < job.count("actor.ppo_max_token_len_per_gpu") <= job.min_budget("actor")
    else:
        # The older workers average the loss within each micro-batch.
        caveat = "" if job.has_engine_workers else "; with a mean over tokens, this changes their weights"
        yield from job.halve(MICRO_BATCH, _SMALLER_BATCH + caveat)
        is_smallest = job.count(MICRO_BATCH) == 1
    yield from job.set("model.enable_gradient_checkpointing", True, "recomputes activations instead of keeping them")
    yield from _fewer_logits(job)
    yield from _free_cache(job)
    if is_smallest and job.key("actor.fsdp_config.param_offload"):
        yield from job.set("model.enable_activation_offload", True, "keeps activations in main memory")
    ways = "actor.ulysses_sequence_parallel_size|actor.ulysses_size"
    if is_smallest and job.gpus and job.count(ways) and job.gpus % (2 * job.count(ways)) == 0:
        yield from job.double(ways, "splits each sequence over twice the GPUs, if that divides the heads")
        if job.get("actor.use_dynamic_bsz"):
            least = -(-job.min_budget("actor") // 2)
            yield from job.set("actor.ppo_max_token_len_per_gpu", least, "goes with the split: each GPU's part")


def critic_memory(job: Advisor) -> Overrides:
    is_update = not job.has_frame("compute_values|infer_batch")
    if job.has_engine_workers and (job.get("trainer.use_v1") or not is_update):
        # The field is in the critic's dataclass but not in its YAML (verl/workers/config/critic.py).
        key = "critic.ppo_infer_max_token_len_per_gpu"
        budget = job.count(key) or 32768
        if 0 < job.sequence < budget and job.key("critic.fsdp.param_offload|critic.megatron.param_offload"):
            smaller = max(budget // 2, job.sequence)
            yield SuggestedOverride(key, smaller, budget, f"++{key}={smaller}", "the budget that the critic reads")
    elif job.has_engine_workers or job.get("critic.use_dynamic_bsz"):
        yield from job.halve_budget(f"critic.{'ppo' if is_update else 'forward'}_max_token_len_per_gpu", "critic")
    elif is_update:
        yield from job.halve(MICRO_BATCH.replace("actor", "critic"), _SMALLER_BATCH)
    else:
        names = "critic.forward_micro_batch_size_per_gpu|critic.micro_batch_size_per_device_for_experience"
        yield from job.halve(names, _SMALLER_BATCH)
    yield from job.set("critic.model.enable_gradient_checkpointing", True, "recomputes activations")
    yield from _offload(job)


def optimizer_memory(job: Advisor) -> Overrides:
    yield from _free_cache(job)
    if job.get("actor.strategy") == "fsdp2":
        yield from job.set("actor.fsdp_config.offload_policy", True, "steps the optimizer on the CPU, which is slower")
    if job.get("actor.optim.strategy") == "adamw":
        yield from job.set("actor.fsdp.torch_dtype", "bf16", "halves the weights' size; rounding differs")
        yield from job.set("actor.optim.strategy", "adamw_bf16", "goes with bf16 weights")


def _no_merged_model(job: Advisor) -> Overrides:
    contents = job.get("actor.checkpoint.save_contents")
    if isinstance(contents, list) and "model" in contents:
        shards = [part for part in contents if part != "hf_model"]
        yield from job.set("actor.checkpoint.save_contents", shards, "gathers no whole model while saving")


def saving_memory(job: Advisor) -> Overrides:
    yield from _no_merged_model(job)
    yield from _free_cache(job)
    yield from _smaller_share(job)


def saving_host_memory(job: Advisor) -> Overrides:
    yield from _no_merged_model(job)
    yield from job.set("trainer.save_model_only", True, "leaves the optimizer out, so the run cannot be resumed")
    yield from host_memory(job)


def host_memory(job: Advisor) -> Overrides:
    yield from job.halve("data.dataloader_num_workers", "each loader process holds batches of its own")
    yield from job.set(_OPTIMIZER_OFFLOAD, False, "keeps the optimizer on the GPUs, if they have room")


def loader_in_process(job: Advisor) -> Overrides:
    if "NCCL" not in job.occurrence.text and "nccl" not in job.occurrence.text:
        yield from job.set("data.dataloader_num_workers", 0, "loads data without shared memory")


def keep_fewer_checkpoints(job: Advisor) -> Overrides:
    names = "trainer.max_actor_ckpt_to_keep|trainer.save_limit"
    if job.has_frame("save_checkpoint") and job.count(names) not in (1, 2):
        yield from job.set(names, 2, "deletes older checkpoints as the run goes")


def larger_cache(job: Advisor) -> Overrides:
    yield from job.shift_share(0.1, "gives the engine a tenth more of the GPU")
    yield from job.set(_PARAM_OFFLOAD, True, "moves the training model out of the engine's way")
    yield from _wider_engine(job)


def shorter_context(job: Advisor) -> Overrides:
    wanted = job.numbers(r"seq len \(#\)")
    if wanted and 0 < job.sequence < wanted[0]:
        yield from job.set("rollout.max_model_len", job.sequence, "the prompt length plus the response length")
    yield from larger_cache(job)


def share_that_is_free(job: Advisor) -> Overrides:
    free, total = job.numbers(r"\(#/# GiB\)") or (0, 0)
    share, current = total and math.floor(20 * free / total - 0.5) / 20, job.get("rollout.gpu_memory_utilization")
    if isinstance(current, float) and 0.2 <= share < current:
        yield from job.set(
            "rollout.gpu_memory_utilization", share, f"fits in the {free:g} of {total:g} GiB that were free"
        )
    yield from _offload(job)
