"""verl's dialect."""

from __future__ import annotations

from verlc.core.trees import MISSING
from verlc.recipe.problems import is_open, shown
from verlc.upstream.lower import common, objective, paths, running
from verlc.upstream.lower.state import WORKERS_KEY, Lowering, Verdict
from verlc.upstream.verl.lower.critic import put_critic
from verlc.upstream.verl.lower.engine import ACTOR, put_lora, put_optimizer
from verlc.upstream.verl.lower.loss import put_loss
from verlc.upstream.verl.lower.reward import put_components, put_filter, put_reward

MODEL, ROLLOUT = "actor_rollout_ref.model", "actor_rollout_ref.rollout"


def lower_verl(job: Lowering) -> None:
    common.put_basics(job, "verl", ROLLOUT, MODEL)
    _put_model(job)
    common.put_positive(job, "data.max_rows", "data.train_max_samples")
    _put_files(job, "data.train", "data.train_files")
    _put_lengths(job)
    put_reward(job)
    estimator = objective.put_estimator(job, f"{ROLLOUT}.n")
    if estimator == "gdpo":
        put_components(job)
    put_loss(job)
    _put_kl(job)
    _put_schedule(job, put_filter(job))
    engine = job.overlay.engines[job.engine or next(reversed(job.overlay.engines))]
    put_lora(job, engine)
    put_optimizer(job, engine)
    if estimator == "gae":
        put_critic(job, engine)
    _put_validation(job)
    running.put_logging(job)
    running.put_checkpoints(job, "trainer.max_actor_ckpt_to_keep")
    if job.overlay.dialect.legacy_workers == "by-default" and is_open(workers := job.get(WORKERS_KEY)):
        job.note(WORKERS_KEY, Verdict("needs-input", f"{job.why_open(workers)}, and the maths depends on it"))


def _put_model(job: Lowering) -> None:
    paths.put_model(job, "model.path", f"{MODEL}.path")
    if job.get(key := f"{MODEL}.tokenizer_path") is None:
        job.copy(key, "model.tokenizer")
    else:
        paths.put_folder(job, "model.tokenizer", key)
    if job.has_legacy_workers and job.engine == "fsdp" and not job.lacks(key := f"{ACTOR}.freeze_vision_tower"):
        job.copy(key, "model.freeze_vision_tower")

    key = f"{MODEL}.override_config"
    key = f"{key}.model_config" if isinstance(job.get(f"{key}.model_config"), dict) else key
    if isinstance(overrides := job.get(key), dict):
        # These two steer verl itself, and the overlay classes them.
        entries = {
            name: value for name, value in overrides.items() if name not in ("attn_implementation", "moe_config")
        }
        job.put_entries("model.config_overrides", entries, key)
    else:
        job.copy(key, "model.config_overrides")


def _put_files(job: Lowering, target: str, key: str) -> None:
    given = job.get(key)
    files = given if isinstance(given, list) else [given]
    if not any(files):
        job.put(target, MISSING, key)
        job.need(target, key, "the job names no data; give Parquet, JSONL or JSON files")
    elif all(isinstance(file, str) and file for file in files):
        places = [paths.from_here(job, file) for file in files]
        paths.put_data(job, target, key, places, ["data.video_key", "data.audio_key"])
    else:
        job.put(target, MISSING, key)
        job.reject(key, f"`{key}` must be a path or a list of paths, not `{shown(given)}`")


def _put_validation(job: Lowering) -> None:
    key, every_key, sampler = "data.val_files", "trainer.test_freq", f"{ROLLOUT}.val_kwargs"
    is_regular = job.get(every_key) is not None and job.whole(every_key) > 0
    # verl's default names a file of its authors'.
    has_data = key in job.settings or job.files.has(str(job.get(key)))
    if not (job.get(key) and has_data and (is_regular or job.flag("trainer.val_before_train"))):
        if job.get("trainer.val_only") and job.get("trainer.val_before_train"):
            job.recipe |= {"validation.only": True, "validation.data": MISSING}
            job.need("validation.data", key, "the job only validates, and names no data for it")
        return
    _put_files(job, "validation.data", key)
    running.put_validation_times(job, every_key, "trainer.log_val_generations")
    job.put("validation.at_end", is_regular)
    common.put_positive(job, "validation.max_rows", "data.val_max_samples")
    common.put_positive(job, "validation.top_k", f"{sampler}.top_k")
    for name, target in (("n", "samples_per_prompt"), ("temperature", "temperature"), ("top_p", "top_p")):
        job.copy(f"{sampler}.{name}", f"validation.{target}")


def _put_lengths(job: Lowering) -> None:
    """The rollout's limits act. The data's are their defaults, and the filter reads the one for prompts."""
    switch, filter_key, cap_key = "data.filter_overlong_prompts", "data.max_prompt_length", f"{ROLLOUT}.prompt_length"
    if job.overlay.dialect.overlong == "truncation":
        cap_key = filter_key
    drops, cap = job.flag(switch), job.whole(cap_key)
    limit = job.whole(filter_key) if drops else cap
    if drops and limit > cap and job.known(filter_key, cap_key):
        why = f"verl drops only prompts over {limit} tokens; the runtime treats all those over {cap} alike"
        job.put("data.max_prompt_tokens", cap, cap_key, filter_key, kind="approximate", why=why)
        drops = False
    else:
        job.put("data.max_prompt_tokens", limit, filter_key if drops else cap_key)
    _put_overlong(job, switch, drops)

    response_key = f"{ROLLOUT}.response_length"
    response = job.whole(response_key)
    job.put("sampling.max_response_tokens", response, response_key)
    pairs = [(cap_key, filter_key), (filter_key, cap_key), ("data.max_response_length", response_key)]
    for key, winner in pairs:
        if job.get(key) == job.get(winner) or is_open(job.get(key)):
            job.note(key, Verdict("informational", f"`{winner}` sets this limit"))
        else:
            job.note(key, Verdict("ignored-upstream", f"`{winner}` sets this limit, at {job.get(winner)}"))

    context = job.get(key := f"{ROLLOUT}.max_model_len")
    prompt = min(limit, cap)
    if isinstance(context, int) and job.known(filter_key, cap_key, response_key) and context < prompt + response:
        reason = (
            f"it is below {prompt} + {response}, so verl cuts responses to long prompts short; the runtime does not"
        )
        job.note(key, Verdict("approximate", reason, "sampling.max_response_tokens"))


def _put_overlong(job: Lowering, switch: str, drops: bool) -> None:
    fate, keys = "drop" if drops else str(job.overlay.dialect.overlong), [switch]
    if fate == "truncation":
        fate, keys = job.choice("data.truncation", "truncation"), ["data.truncation", switch]
    why = {
        "drop": "overlong prompts are dropped",
        "keep-start": "an overlong prompt keeps its start",
        "keep-end": "an overlong prompt keeps its end",
        "fail": "verl stops at an overlong prompt and the runtime drops it, so they agree on data that verl can use",
    }[fate]
    if fate == "fail" and job.known(*keys):
        job.put("data.overlong", "drop")
        for key in keys:
            job.note(key, Verdict("informational", why, "data.overlong"))
    else:
        job.put("data.overlong", fate, *keys, kind="conformant", why=why)


def _put_kl(job: Lowering) -> None:
    if in_loss := job.flag(switch := f"{ACTOR}.use_kl_loss"):
        common.put_kl(job, "kl.in_loss", f"{ACTOR}.kl_loss_coef", f"{ACTOR}.kl_loss_type", switch)
    else:
        job.put("kl.in_loss", None, switch, kind="conformant", why="no KL in the loss")
    control = "algorithm.kl_ctrl"
    switch = "algorithm.use_kl_in_reward"
    # Until this switch came, KL went into the reward whenever it was not in the loss.
    if not in_loss if job.lacks(switch) else job.flag(switch):
        common.put_kl(job, "kl.in_reward", f"{control}.kl_coef", "algorithm.kl_penalty", switch)
        common.put_kl_controller(job, f"{control}.type", f"{control}.target_kl", f"{control}.horizon")
    else:
        job.put("kl.in_reward", None, switch, kind="conformant", why="no KL in the reward")


def _put_schedule(job: Lowering, filters: bool) -> None:
    update_key = f"{ACTOR}.ppo_mini_batch_size"
    if job.entry and job.entry.streams:
        _put_stream(job, update_key)
        return
    # Without group filtering, the older trainer learns from as many prompts as it draws.
    is_drawn = job.get("data.gen_batch_size") and not (job.has_v1_trainer or filters)
    common.put_batches(job, "data.gen_batch_size" if is_drawn else "data.train_batch_size", update_key)
    if is_drawn and "data.train_batch_size" not in job.verdicts:
        job.note("data.train_batch_size", Verdict("ignored-upstream", "`data.gen_batch_size` sets the batch"))
    epochs, steps = "trainer.total_epochs", "trainer.total_training_steps"
    if job.get(epochs) is None and job.get(steps) is None:
        job.reject(epochs, f"neither `{epochs}` nor `{steps}` is set, so training has no end", "set one of them")


def _put_stream(job: Lowering, update_key: str) -> None:
    """The fully asynchronous trainer, which is a plain one when it syncs after every batch and allows no staleness."""
    count_key, total_key = "async_training.require_batches", "rollout.total_rollout_steps"
    job.put("schedule.prompts_per_update", update := job.whole(update_key), update_key)
    batch = update * job.whole(count_key)
    why = "a batch is this many mini-batches"
    job.put("schedule.prompts_per_iteration", batch, count_key, update_key, kind="conformant", why=why)
    if job.get(total_key) is None:
        job.put("schedule.max_iterations", None, total_key)
    else:
        keys = [total_key, *(key for key in (count_key, update_key) if not job.known(key))]
        why = "the same length, in batches and not in prompts"
        job.put("schedule.max_iterations", job.whole(total_key) // max(batch, 1), *keys, kind="conformant", why=why)
    passes, epochs = job.get(key := "rollout.total_epochs"), job.get("trainer.total_epochs")
    if is_open(passes) or (isinstance(passes, int) and isinstance(epochs, int) and passes < epochs):
        job.copy(key, "schedule.epochs")
    for key in ("data.train_batch_size", "data.gen_batch_size"):
        job.note(key, Verdict("informational", f"`{count_key}` sets the batch"))
