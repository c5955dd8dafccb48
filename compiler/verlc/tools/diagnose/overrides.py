"""Overrides for failures other than memory: sizes, lengths, Ray, data, loggers and resuming."""

import math
import re
from dataclasses import replace
from functools import partial

from verlc.tools.diagnose.advisor import MICRO_BATCH, TENSOR_PARALLEL, Advisor, largest_divisor

_BUCKET = "rollout.checkpoint_engine.update_weights_bucket_megabytes"
_RAY_CPUS = "ray_kwargs.ray_init.num_cpus|ray_init.num_cpus"
_BATCH = "data.train_batch_size|data.rollout_batch_size"
_MINI_BATCH = "actor.ppo_mini_batch_size|actor.global_batch_size"


def batched_tokens(job: Advisor) -> None:
    needed = max(job.sequence, job.count("rollout.max_model_len"), *map(int, job.numbers(r"max_model_len \(#\)")))
    job.raise_to("rollout.max_num_batched_tokens", needed, "holds the longest sequence")


def fit_context(job: Advisor) -> None:
    context = int(min(job.numbers(r"max_position_embeddings(?:=| \()#"), default=0))
    prompt = job.count("data.max_prompt_length")
    if 0 < context < job.count("rollout.max_model_len"):
        job.set("rollout.max_model_len", context, "the model's context")
    if 0 < prompt < context < job.sequence:
        job.set("data.max_response_length", context - prompt, "what the context leaves after the prompt")


def tensor_parallel_for_heads(job: Advisor) -> None:
    heads = int(min(job.numbers(r"heads \(#\)") or job.numbers("# is not divisible"), default=0))
    if heads and (size := largest_divisor(math.gcd(heads, job.gpus), job.count(TENSOR_PARALLEL))):
        job.set(TENSOR_PARALLEL, size, f"the nearest size that divides {heads} heads and the GPUs")


def tensor_parallel_for_gpus(job: Advisor) -> None:
    if "use_remove_padding" in job.occurrence.text:
        job.set("model.use_remove_padding", True, "sequence parallelism needs it")
    if size := largest_divisor(job.gpus, job.count(TENSOR_PARALLEL)):
        job.set(TENSOR_PARALLEL, size, f"the nearest size that divides {job.gpus} GPUs")


def megatron_tensor_parallel(job: Advisor) -> None:
    heads = int(min(job.numbers(r"(?:num_query_groups|num_attention_heads)\W+#"), default=0))
    for key in ("actor.megatron.tensor_model_parallel_size", "ref.megatron.tensor_model_parallel_size"):
        if size := heads and largest_divisor(math.gcd(heads, job.gpus), job.count(key)):
            job.set(key, size, f"the nearest size that divides {heads} heads and the GPUs")


def larger_bucket(job: Advisor) -> None:
    if shape := job.numbers(r"Size\(\[#, #\]"):
        megabytes = math.prod(shape) * (4 if "float32" in job.occurrence.text else 2) / 2**20
        job.raise_to(_BUCKET, 512 * (int(megabytes) // 512 + 1), f"the weight takes {megabytes:.0f} MB")
    else:
        job.double(_BUCKET, "twice the size")


def no_compile(job: Advisor) -> None:
    for role in ("actor", "ref"):
        section = f"{role}.fsdp_config" if job.has_engine_workers else role
        job.set(f"{section}.use_torch_compile", False, "compiles nothing for this role")


def eager_engine(job: Advisor) -> None:
    if job.has_frame("vllm/|sglang/"):
        job.set("rollout.enforce_eager", True, "rules out CUDA graphs; generation is slower")


def available_gpus(job: Advisor) -> None:
    free, per_node = int(min(job.numbers("available GPUs #"), default=0)), job.count("trainer.n_gpus_per_node")
    if 0 < free < job.gpus:
        reason = f"Ray had {free} GPUs free"
        job.set("trainer.nnodes", max(1, free // per_node), reason)
        job.set("trainer.n_gpus_per_node", min(free, per_node), reason)
        if size := largest_divisor(max(1, free // per_node) * min(free, per_node), job.count(TENSOR_PARALLEL)):
            job.set(TENSOR_PARALLEL, size, "must divide the GPUs")


def fewer_ray_cpus(job: Advisor) -> None:
    if job.get(_RAY_CPUS) is None and job.count("trainer.nnodes") == 1 and job.gpus:
        job.set(_RAY_CPUS, max(16, 4 * job.gpus), "a first guess; use the number of cores that the job has")


def unset_ray_cpus(job: Advisor) -> None:
    job.set(_RAY_CPUS, None, "uses the running cluster's own CPUs")


def longer_registration(job: Advisor) -> None:
    job.double("trainer.ray_wait_register_center_timeout", "twice the seconds")


def longer_collectives(job: Advisor) -> None:
    if not job.has_engine_workers:
        job.double("actor_rollout_ref.nccl_timeout", "helps only if the rank was slow, not dead")


def _longer_prompts(job: Advisor, length: float, reason: str) -> None:
    _with_room(job, "data.max_prompt_length", 256 * math.ceil(length / 256), reason)


def _with_room(job: Advisor, key: str, length: int, reason: str) -> None:
    """A longer prompt or response also needs room in each limit that must hold a whole sequence."""
    if 0 < job.count(key) < length:
        job.set(key, length, reason)
        longer = replace(job, values={**job.values, key: length})
        token_budgets(longer)
        for limit in ("max_model_len", "max_num_batched_tokens"):
            longer.raise_to(f"rollout.{limit}", longer.sequence, "holds the longer sequence")


def image_tokens(job: Advisor) -> None:
    tokens, features = job.numbers(r"tokens: #, features:? #") or (0, 0)
    if tokens < features:
        _longer_prompts(job, job.count("data.max_prompt_length") + features - tokens, "room for what was cut")
    for length in job.numbers("produced # tokens"):
        _longer_prompts(job, length, f"holds this prompt of {length:.0f} tokens")
    if tokens <= features:
        job.set("data.filter_overlong_prompts", True, "drops the rows that still do not fit")
        if job.count("data.max_pixels") // 2 > job.count("data.min_pixels"):
            job.set("data.max_pixels", job.count("data.max_pixels") // 2, "half the tokens per large image")


def more_images(job: Advisor) -> None:
    for limit in job.numbers("At most # image"):
        job.set("rollout.limit_images", max(2, 2 * int(limit)), "a first guess; use the most images in any row")


def long_prompts(job: Advisor) -> None:
    job.set("data.filter_overlong_prompts", True, "drops the rows that do not fit")
    for length in job.numbers(r"length[= (]+#"):
        _longer_prompts(job, length, f"holds this prompt of {length:.0f} tokens; others may be longer")


def uneven_prompts(job: Advisor) -> None:
    job.set("data.filter_overlong_prompts", True, "drops the rows that do not fit")
    sizes = job.numbers("Expected size # but got size #")
    if job.count("data.max_prompt_length") in sizes:
        _longer_prompts(job, max(sizes), f"holds this prompt of {max(sizes):.0f} tokens; others may be longer")


def longer_responses(job: Advisor) -> None:
    if length := 2 * job.count("data.max_response_length"):
        _with_room(job, "data.max_response_length", length, "twice the tokens, which takes more memory")


def trust_remote_code(job: Advisor) -> None:
    for section in ("model", "data"):
        job.set(f"{section}.trust_remote_code", True, "runs the Python files in the model's folder")


def token_budgets(job: Advisor) -> None:
    reason = "holds the longest sequence"
    if job.get("actor.use_dynamic_bsz"):
        job.raise_to("actor.ppo_max_token_len_per_gpu", job.min_budget("actor"), reason)
    for role in ("rollout", "ref"):
        if job.get(f"{role}.log_prob_use_dynamic_bsz"):
            job.raise_to(f"{role}.log_prob_max_token_len_per_gpu", job.min_budget(role), reason)
    if job.has_frame("critic|compute_values") and not job.has_engine_workers:
        for kind in ("ppo", "forward"):
            job.raise_to(f"critic.{kind}_max_token_len_per_gpu", job.min_budget("critic"), reason)


def empty_dataset(job: Advisor) -> None:
    batch, mini_batch = job.count(_BATCH), job.count(_MINI_BATCH)
    is_validation = "Validation" in job.occurrence.text or job.has_frame("val_dataloader")
    if is_validation or not job.rows or job.rows[0] >= batch:
        if job.get("data.filter_overlong_prompts"):
            reason = "lets filtering keep more rows"
            if len(job.rows) > 1 and not is_validation:
                reason = f"filtering kept {job.rows[1]} of {job.rows[0]} rows"
            _longer_prompts(job, 2 * job.count("data.max_prompt_length"), reason)
    elif mini_batch and (rows := job.rows[-1]):
        size = rows - rows % mini_batch or 1 << rows.bit_length() - 1
        job.set(_BATCH, size, f"the training set has {rows} rows")
        job.set(_MINI_BATCH, min(size, mini_batch), "cannot be over the batch")


def more_draws(job: Advisor) -> None:
    job.double("algorithm.filter_groups.max_num_gen_batches|trainer.max_try_make_batch", "twice the draws")


def no_filtering(job: Advisor) -> None:
    job.set("algorithm.online_filtering", False, "trains on every group, and so shows the scores")


def reward_key(job: Advisor) -> None:
    if (path := job.get("custom_reward_function.path")) and not job.get("reward.custom_reward_function.path"):
        job.set("reward.custom_reward_function.path", path, "the key that this release reads")
        if name := job.get("custom_reward_function.name"):
            job.set("reward.custom_reward_function.name", name, "goes with the path")


def _without_logger(job: Advisor, name: str) -> None:
    loggers = job.get("trainer.logger")
    loggers = [loggers] if isinstance(loggers, str) else loggers
    if isinstance(loggers, list | tuple) and name in loggers:
        job.set("trainer.logger", [each for each in loggers if each != name] or ["console"], f"without {name}")


without_wandb = partial(_without_logger, name="wandb")
without_swanlab = partial(_without_logger, name="swanlab")


def fresh_start(job: Advisor) -> None:
    reason = "only if this run was not meant to resume: it starts at step 0 and may overwrite those checkpoints"
    if job.get("trainer.resume_mode") == "auto":
        job.set("trainer.resume_mode", "disable", reason)
    if not job.get("trainer.load_checkpoint_path"):
        job.set("trainer.find_last_checkpoint", False, reason)


def step_folder(job: Advisor) -> None:
    names = "trainer.resume_from_path|trainer.load_checkpoint_path"
    if folder := re.match(r".*global_step_\d+", str(job.get(names))):
        job.set(names, folder[0], "the step's own folder")


def dividing_batches(job: Advisor) -> None:
    batch, mini_batch, samples = job.count(_BATCH), job.count(_MINI_BATCH), job.count("rollout.n")
    if not (batch and mini_batch and samples and job.gpus) or job.get("actor.strategy") not in ("fsdp", "fsdp2"):
        return
    ranks = max(1, job.gpus // (job.count("actor.ulysses_sequence_parallel_size|actor.ulysses_size") or 1))
    unit = job.gpus // math.gcd(job.gpus, samples)
    mini_batch = max(unit, unit * round(min(batch, mini_batch) / unit))
    job.set(_MINI_BATCH, mini_batch, f"times {samples} samples, it splits over {job.gpus} GPUs")
    job.set(_BATCH, mini_batch * max(1, round(batch / mini_batch)), "a whole number of mini-batches")
    share = mini_batch * samples // ranks
    if not job.get("actor.use_dynamic_bsz") and (size := largest_divisor(share, job.count(MICRO_BATCH))):
        job.set(MICRO_BATCH, size, f"divides each GPU's {share} sequences")
