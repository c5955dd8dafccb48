"""verl's dialect."""

from __future__ import annotations

from verlc.config import MISSING
from verlc.lower import common, paths
from verlc.lower.state import Lowering, Verdict
from verlc.lower.verl_engine import put_lora, put_optimizer
from verlc.recipe.problems import is_open, shown

ACTOR, MODEL, ROLLOUT = (f"actor_rollout_ref.{name}" for name in ("actor", "model", "rollout"))


def lower_verl(job: Lowering) -> None:
    common.put_basics(job, "verl", ROLLOUT, MODEL)
    _put_model(job)
    _put_data(job)
    _put_lengths(job)
    _put_reward(job)
    _put_loss(job)
    _put_kl(job)
    _put_schedule(job)
    engine = job.overlay.engines[job.engine or next(reversed(job.overlay.engines))]
    put_lora(job, engine)
    put_optimizer(job, engine, f"{ACTOR}.optim")


def _put_model(job: Lowering) -> None:
    paths.put_model(job, f"{MODEL}.path")
    if job.get(key := f"{MODEL}.tokenizer_path") is None:
        job.copy(key, "model.tokenizer")
    else:
        paths.put_folder(job, "model.tokenizer", key)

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


def _put_data(job: Lowering) -> None:
    common.put_positive(job, "data.max_rows", "data.train_max_samples")
    key = "data.train_files"
    given = job.get(key)
    files = given if isinstance(given, list) else [given]
    if not given:
        job.put("data.train", MISSING, key)
        job.need("data.train", key, "the job names no data; give Parquet, JSONL or JSON files")
    elif all(isinstance(file, str) and file for file in files):
        media_keys = [f"data.{medium}_key" for medium in ("image", "video", "audio")]
        paths.put_data(job, key, [paths.from_here(job, file) for file in files], media_keys)
    else:
        job.put("data.train", MISSING, key)
        job.reject(key, f"`{key}` must be a path or a list of paths, not `{shown(given)}`")


def _put_lengths(job: Lowering) -> None:
    """The rollout's limits act. The data's are their defaults, and the filter reads the one for prompts."""
    switch, filter_key, cap_key = "data.filter_overlong_prompts", "data.max_prompt_length", f"{ROLLOUT}.prompt_length"
    drops, cap = job.flag(switch), job.whole(cap_key)
    limit = job.whole(filter_key) if drops else cap
    if drops and limit > cap and job.known(filter_key, cap_key):
        why = f"verl drops prompts over {limit} tokens and keeps the last {cap} of the rest; the runtime drops none"
        job.put("data.max_prompt_tokens", cap, cap_key, filter_key, kind="approximate", why=why)
        drops = False
    else:
        job.put("data.max_prompt_tokens", limit, filter_key if drops else cap_key)
    why = "overlong prompts are dropped" if drops else "an overlong prompt keeps its end"
    job.put("data.overlong", "drop" if drops else "keep-end", switch, kind="conformant", why=why)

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


def _put_reward(job: Lowering) -> None:
    section, dead = job.overlay.keys["reward"], job.overlay.keys.get("dead_reward")
    path_key, name_key = f"{section}.path", f"{section}.name"
    if job.get(path_key):
        paths.put_reward(job, job.text(path_key), job.text(name_key), path_key, name_key)
        job.copy(f"{section}.reward_kwargs", "reward.kwargs")
        return
    job.put("reward.function", MISSING, path_key)
    reason = "verl would use its built-in scorers, which the runtime lacks; give a function as `FILE.py:NAME`"
    if dead and (meant := job.get(f"{dead}.path")):
        reason = f"verl ignores `{dead}.path` and would train on its built-in scorers, NOT on `{meant}`; set this key"
    job.need("reward.function", path_key, reason)


def _put_loss(job: Lowering) -> None:
    common.put_choice(job, "loss.policy", f"{ACTOR}.policy_loss.loss_mode", "policy")
    for side in ("low", "high"):
        key, fallback = f"{ACTOR}.clip_ratio_{side}", f"{ACTOR}.clip_ratio"
        if job.get(key) is None:
            why = "`clip_ratio` stands in for a null bound"
            job.put(f"loss.clip_{side}", job.number(fallback), fallback, key, kind="conformant", why=why)
        else:
            job.copy(key, f"loss.clip_{side}")
    common.put_cap(job, "loss.dual_clip", f"{ACTOR}.clip_ratio_c")
    key = f"{ACTOR}.loss_agg_mode"
    if common.put_choice(job, "loss.aggregation", key, "aggregation") == "seq-mean-token-sum-norm" or not job.known(
        key
    ):
        job.copy(f"{ACTOR}.loss_scale_factor", "loss.scale_tokens")


def _put_kl(job: Lowering) -> None:
    if job.flag(switch := f"{ACTOR}.use_kl_loss"):
        common.put_kl(job, "kl.in_loss", f"{ACTOR}.kl_loss_coef", f"{ACTOR}.kl_loss_type", switch)
    else:
        job.put("kl.in_loss", None, switch, kind="conformant", why="no KL in the loss")
    control = "algorithm.kl_ctrl"
    if job.flag(switch := "algorithm.use_kl_in_reward"):
        common.put_kl(job, "kl.in_reward", f"{control}.kl_coef", "algorithm.kl_penalty", switch)
        common.put_kl_controller(job, f"{control}.type", f"{control}.target_kl", f"{control}.horizon")
    else:
        job.put("kl.in_reward", None, switch, kind="conformant", why="no KL in the reward")


def _put_schedule(job: Lowering) -> None:
    uneven = "verl pads the batch with empty rows"
    common.put_batches(job, "data.train_batch_size", f"{ACTOR}.ppo_mini_batch_size", uneven)
    epochs, steps = "trainer.total_epochs", "trainer.total_training_steps"
    if job.get(epochs) is None and job.get(steps) is None:
        job.reject(epochs, f"neither `{epochs}` nor `{steps}` is set, so training has no end", "set one of them")
