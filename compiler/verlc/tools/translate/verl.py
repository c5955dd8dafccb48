"""Raising to verl, with its FSDP engine and vLLM."""

from __future__ import annotations

import math

from verlc.tools.diff.meaning import BEYOND_ANY_RUN
from verlc.tools.translate import common
from verlc.tools.translate.data import put_verl_data
from verlc.tools.translate.rewards import reward_file
from verlc.tools.translate.state import Raising
from verlc.tools.translate.verl_objective import put_objective
from verlc.upstream.verl.lower import MODEL, ROLLOUT
from verlc.upstream.verl.lower.engine import ACTOR, CRITIC, POLICY, Learner


def raise_to_verl(job: Raising) -> None:
    put_verl_data(job)
    _put_reward(job)
    common.put_basics(job, ROLLOUT, MODEL)
    job.copy("model.path", f"{MODEL}.path")
    job.copy("model.tokenizer", f"{MODEL}.tokenizer_path")
    job.copy("model.config_overrides", f"{MODEL}.override_config")
    job.copy("model.freeze_vision_tower", f"{ACTOR}.freeze_vision_tower")
    job.copy("data.max_rows", "data.train_max_samples")
    job.copy("data.max_prompt_tokens", "data.max_prompt_length")
    job.copy("sampling.max_response_tokens", "data.max_response_length")
    _put_overlong(job)
    put_objective(job)
    _put_learner(job, POLICY)
    if job.uses("critic"):
        _put_critic(job)
    _put_schedule(job)
    _put_validation(job)
    # verl saves at the end only if it saves at some interval.
    job.copy("checkpoints.every", "trainer.save_freq", job.get("schedule.max_iterations") or BEYOND_ANY_RUN)
    for worker in ("actor", "critic") if job.uses("critic") else ("actor",):
        job.copy("checkpoints.keep", f"trainer.max_{worker}_ckpt_to_keep")
    common.put_requirements(job)
    for source, keys in job.keys_of.items():
        if any("${" in str(job.values[key]) for key in keys):
            job.refuse(source, "verl resolves its config twice, so no escape keeps a `${` as text")


def _put_reward(job: Raising) -> None:
    keys = job.overlay.keys
    if job.uses("reward.model"):
        job.set(f"{keys['reward_model']}.enable", True, "reward.model")
        job.copy("reward.model.path", keys["reward_model_path"])
        job.copy("reward.model.trust_remote_code", keys.get("reward_model_trust"))
    elif function := reward_file(job):
        file, _, name = function.rpartition(":")
        job.set(f"{keys['reward']}.path", file, "reward.function", "reward.signature")
        job.set(f"{keys['reward']}.name", name, "reward.function")
        if job.get("reward.kwargs"):
            job.set(f"{keys['reward']}.reward_kwargs", job.get("reward.kwargs"), "reward.kwargs")
    if job.uses(source := "reward.length_penalty"):
        section = keys["length_penalty"]
        job.set(keys["reward_manager"], "dapo", source)
        job.set(keys["length_limit"], job.get(f"{source}.max_tokens"), f"{source}.max_tokens")
        job.set(f"{section}.enable", True, source)
        job.set(f"{section}.len", job.get(f"{source}.buffer_tokens"), f"{source}.buffer_tokens")
        job.set(f"{section}.penalty_factor", job.get(f"{source}.factor"), f"{source}.factor")
        job.set(f"{section}.log", False)


def _put_overlong(job: Raising) -> None:
    wanted, fate = job.known("data.overlong"), job.overlay.dialect.overlong
    job.set("data.filter_overlong_prompts", wanted == "drop" or fate == "fail", "data.overlong")
    if wanted != "drop" and fate == "truncation":
        job.choose("data.overlong", "data.truncation", "truncation")
    elif wanted not in ("drop", fate):
        instead = "is dropped" if fate == "fail" else "keeps its end"
        job.approximate(
            f"in {job.profile.id} an overlong prompt {instead}, where the source has `{wanted}`", "data.overlong"
        )


def _put_learner(job: Raising, learner: Learner) -> None:
    engine, source = job.overlay.engines["fsdp"], learner.optimizer
    legacy = job.overlay.legacy_engines["fsdp"] if job.overlay.dialect.legacy_workers != "never" else None
    engine = learner.engine(job.overlay, engine.model_copy(update={"clip": legacy.clip}) if legacy else engine)
    section = learner.key(job.overlay, f"{ACTOR}.optim.")
    for name in ("lr", "weight_decay"):
        job.copy(f"{source}.{name}", section + name)
    job.copy(f"{source}.betas", engine.betas)
    if engine.eps and job.get(f"{source}.eps") != job.facts["adam_eps"]:
        job.set(engine.eps, job.get(f"{source}.eps"), f"{source}.eps")
    job.copy(f"{source}.max_grad_norm", engine.clip[-1], math.inf)
    job.copy(f"{source}.warmup_iterations", engine.warmup_steps)
    job.copy(f"{source}.warmup_ratio", f"{section}lr_warmup_steps_ratio")
    if job.get(f"{source}.lr_schedule") == "linear":
        job.refuse(f"{source}.lr_schedule", "with FSDP it has only constant and cosine")
    job.copy(f"{source}.lr_schedule", engine.lr_schedule[-1])
    job.copy(f"{source}.min_lr_ratio", engine.min_lr_ratio)
    job.copy(f"{source}.cosine_cycles", engine.cycles)
    if job.get(f"{source}.first_step") and engine.zero_indexed and job.has(engine.zero_indexed):
        job.set(engine.zero_indexed, False, f"{source}.first_step")
    if keys := engine.lora:
        names = {"rank": keys.rank, "alpha": keys.alpha, "target_modules": keys.targets}
        for name, key in (names | {"exclude_modules": keys.exclude, "adapter": keys.adapter}).items():
            job.copy(f"{learner.lora}.{name}", key)
        # verl's field is a whole number.
        if isinstance(alpha := job.values.get(keys.alpha), float) and alpha.is_integer():
            job.values[keys.alpha] = int(alpha)


def _put_critic(job: Raising) -> None:
    job.copy("critic.path", "critic.model.path")
    job.copy("critic.value_clip", "critic.cliprange_value")
    job.copy("critic.prompts_per_update", "critic.ppo_mini_batch_size")
    job.copy("critic.passes", "critic.ppo_epochs")
    job.choose("critic.aggregation", "critic.loss_agg_mode", "aggregation")
    job.copy("model.trust_remote_code", "critic.model.trust_remote_code")
    job.copy("placement.gradient_checkpointing", "critic.model.enable_gradient_checkpointing", True)
    _put_learner(job, CRITIC)


def _put_schedule(job: Raising) -> None:
    job.copy("schedule.prompts_per_iteration", "data.train_batch_size")
    job.copy("schedule.prompts_per_update", f"{ACTOR}.ppo_mini_batch_size")
    if not job.uses("schedule.epochs"):
        # verl stops with the epochs, and each is at least one iteration long.
        iterations, epochs = job.get("schedule.max_iterations"), job.stock.get("trainer.total_epochs")
        job.set("trainer.total_epochs", max(iterations, epochs) if isinstance(iterations, int) else iterations)


def _put_validation(job: Raising) -> None:
    common.put_validation_times(job, "trainer.log_val_generations")
    if not job.uses("validation"):
        return
    at_end = job.get("schedule.max_iterations") or BEYOND_ANY_RUN
    job.copy("validation.every", "trainer.test_freq", at_end if job.get("validation.at_end") else -1)
    job.copy("validation.max_rows", "data.val_max_samples")
    for name, key in (("samples_per_prompt", "n"), *((name, name) for name in ("temperature", "top_p", "top_k"))):
        job.copy(f"validation.{name}", f"{ROLLOUT}.val_kwargs.{key}")
    job.set(f"{ROLLOUT}.val_kwargs.do_sample", job.get("validation.temperature") != 0)
