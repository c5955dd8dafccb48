"""EasyR1's dialect."""

from __future__ import annotations

import re
from pathlib import Path

from verlc.assets.data.splits import SPLIT_WORDS
from verlc.core.errors import InputError
from verlc.core.source import Source
from verlc.core.trees import MISSING
from verlc.core.unknown import is_unknown
from verlc.recipe.local import DATA_FORMATS, DATA_SUFFIXES, is_hub_data
from verlc.upstream.lower import common, objective, paths, running
from verlc.upstream.lower.state import Lowering, Verdict

ACTOR, CRITIC, MODEL, ROLLOUT = "worker.actor", "worker.critic", "worker.actor.model", "worker.rollout"


def lower_easyr1(job: Lowering) -> None:
    common.put_basics(job, "easyr1", ROLLOUT, MODEL)
    paths.put_model(job, "model.path", f"{MODEL}.model_path")
    _put_lora(job, MODEL, "model.lora")
    _put_data(job, "data.train", "data.train_files")
    _put_prompts(job)
    _put_reward(job)
    estimator = objective.put_estimator(job, f"{ROLLOUT}.n")
    _put_loss(job)
    _put_kl(job)
    _put_filter(job)
    _put_optimizer(job, ACTOR, "optimizer")
    _put_schedule(job)
    if estimator == "gae":
        _put_critic(job)
    if job.get("data.val_files"):
        _put_validation(job)
    running.put_logging(job)
    running.put_checkpoints(job, "trainer.save_limit")


def _put_lora(job: Lowering, model: str, target: str) -> None:
    key = f"{model}.lora.rank"
    if (rank := job.whole(key)) <= 0:
        job.put(target, None, key, kind="conformant", why="every weight is trained")
        return
    job.put(f"{target}.rank", rank, key)
    job.copy(f"{model}.lora.alpha", f"{target}.alpha")
    job.copy(f"{model}.lora.exclude_modules", f"{target}.exclude_modules")
    modules = job.text(key := f"{model}.lora.target_modules")
    if modules == "all-linear":
        job.put(f"{target}.target_modules", modules, key)
    else:
        names = [name.strip() for name in modules.split(",") if name.strip()]
        job.put(f"{target}.target_modules", names, key, kind="conformant", why="the same modules, as a list")


def _put_data(job: Lowering, target: str, key: str) -> None:
    name, _, split = job.text(key).partition("@")
    path, split = paths.from_here(job, name), split or "train"
    if not job.known(key):
        job.put(target, MISSING, key)
        if target in job.comments and is_unknown(job.get(key)):
            job.recipe[target] = [job.get(key)]
        return
    files = _files_of_split(Path(path), split) if job.files.has(path) else [path]
    if not name:
        reason = f"the job names no data; give {DATA_FORMATS} files, or a hub id"
    elif not job.files.has(path) and is_hub_data(name):
        job.put(target, [f"{name}@{split}"], key)
        return
    elif not files:
        reason = f"`{path}` has no {DATA_FORMATS} in a split `{split}`; give the files themselves"
    else:
        paths.put_data(job, target, key, files, ["data.video_key"])
        return
    job.put(target, MISSING, key)
    job.need(target, key, reason)


def _files_of_split(path: Path, split: str) -> list[str]:
    """In a folder, Hugging Face `datasets` tells splits by a word in the name. Without any, all files are `train`."""
    if not path.is_dir():
        return [str(path)] if split == "train" else []
    files = sorted(file for file in path.rglob("*") if file.suffix in DATA_SUFFIXES)

    def named(words: str) -> list[str]:
        pattern = re.compile(rf"(^|[-._ 0-9/])({words})[-._ 0-9/]")
        return [str(file) for file in files if pattern.search(file.relative_to(path).as_posix())]

    if named("|".join(SPLIT_WORDS.values())):
        return named(SPLIT_WORDS.get(split, re.escape(split)))
    return list(map(str, files)) if split == "train" else []


def _put_prompts(job: Lowering) -> None:
    drops = job.flag(key := "data.filter_overlong_prompts")
    why = "overlong prompts are dropped" if drops else "an overlong prompt keeps its start"
    job.put("data.overlong", "drop" if drops else "keep-start", key, kind="conformant", why=why)

    hint = "; without it EasyR1 would go on with {}"
    if job.get(key := "data.format_prompt"):
        job.put("data.prompt_template", path := paths.from_here(job, job.text(key)), key)
        paths.require(job, "data.prompt_template", key, path, hint.format("bare prompts"))
    else:
        job.put("data.prompt_template", None, key)

    if job.get(key := "data.image_dir"):
        job.put("data.image_dir", path := paths.from_here(job, job.text(key)), key)
        paths.require(job, "data.image_dir", key, path, hint.format("the paths as they are"))
    else:
        job.put("data.image_dir", None, key)

    template, key = None, "data.override_chat_template"
    if job.overlay.dialect.chat_template_is_text:
        job.copy(key, "data.chat_template")
        return
    if job.get(key):
        path, template = paths.from_here(job, job.text(key)), MISSING
        if paths.require(job, "data.chat_template", key, path, hint.format("the tokenizer's template")):
            try:
                template = Source.read(path).text.replace("\r\n", "\n") or MISSING
            except InputError as error:
                job.need("data.chat_template", key, error.message)
    job.put("data.chat_template", template, key, kind="conformant", why="a recipe holds the template's text, if any")


def _put_reward(job: Lowering) -> None:
    if job.get(key := "worker.reward.reward_function"):
        path, colon, name = job.text(key).rpartition(":")
        if not colon:
            path, name = name, job.get("worker.reward.reward_function_name") or "main"
        paths.put_reward(job, path, name, key)
        if type_key := job.overlay.keys.get("reward_type"):
            _match_reward_type(job, type_key, paths.from_here(job, path))
    else:
        job.put("reward.function", MISSING, key)
        job.need("reward.function", key, "the job names no reward function; give one as `FILE.py:NAME`")


def reward_type_in(source: str) -> str:
    declared = re.search(r"""^REWARD_TYPE\b[^=\n]*=\s*["'](\w+)["']""", source, re.MULTILINE)
    return declared[1] if declared else "batch"


def _match_reward_type(job: Lowering, key: str, path: str) -> None:
    """A recipe has no such key: the runtime reads the constant `REWARD_TYPE` from the reward's file."""
    wanted = job.choice(key, "reward_type")
    try:
        text = Source.read(path).text if job.files.has(path) else ""
    except InputError:
        text = ""
    if not job.known(key):
        job.need("reward.function", key, f"{job.why_open(job.get(key))}; set `REWARD_TYPE` in the reward's file")
    elif wanted == reward_type_in(text):
        job.note(key, Verdict("informational", "the runtime calls the reward function in the same way"))
    else:
        job.need(
            "reward.function",
            key,
            f"the runtime reads this from the reward's file; put `REWARD_TYPE = {wanted!r}` there",
        )


def _put_loss(job: Lowering) -> None:
    key, policy = f"{ACTOR}.loss_type", "clipped"
    if job.text(key) in job.overlay.choices["policy"] or not job.known(key):
        policy = common.put_choice(job, "loss.policy", key, "policy")
    objective.put_parameters(job, "loss", policy, key)
    if policy in objective.READERS["loss.dual_clip"]:
        common.put_cap(job, "loss.dual_clip", f"{ACTOR}.clip_ratio_dual")
    else:
        objective.note_unread(job, f"{ACTOR}.clip_ratio_dual", policy)
    common.put_choice(job, "loss.aggregation", f"{ACTOR}.loss_avg_mode", "aggregation")


def _put_filter(job: Lowering) -> None:
    if not job.flag(switch := "algorithm.online_filtering"):
        job.put("filter", None, switch, kind="conformant", why="every group is kept")
        return
    job.put("filter.keep", "mean-between", switch, kind="conformant", why="groups are kept by their mean")
    if (metric := job.text(key := "algorithm.filter_key")) == "overall":
        job.put("filter.metric", "score", key, kind="conformant", why="the reward, which a recipe calls `score`")
    else:
        job.put("filter.metric", metric, key)
    job.copy("algorithm.filter_low", "filter.low")
    job.copy("algorithm.filter_high", "filter.high")
    job.copy("data.mini_rollout_batch_size", "filter.prompts_per_draw")
    common.put_positive(job, "filter.max_draws", "trainer.max_try_make_batch")


def _put_critic(job: Lowering) -> None:
    key = f"{CRITIC}.model.model_path"
    if job.get(key) is None:
        job.note(key, Verdict("approximate", "EasyR1 stops without it; the recipe takes the actor's", "critic.path"))
        key = f"{MODEL}.model_path"
    common.put_critic_basics(job, key, f"{CRITIC}.global_batch_size", f"{CRITIC}.ppo_epochs")
    job.copy(f"{CRITIC}.cliprange_value", "critic.value_clip")
    common.put_choice(job, "critic.aggregation", f"{CRITIC}.loss_avg_mode", "aggregation")
    _put_lora(job, f"{CRITIC}.model", "critic.lora")
    _put_optimizer(job, CRITIC, "critic.optimizer")


def _put_validation(job: Lowering) -> None:
    """EasyR1 validates with the training sampler, patched."""
    _put_data(job, "validation.data", "data.val_files")
    running.put_validation_times(job, "trainer.val_freq", "trainer.val_generations_to_log")
    patch = f"{ROLLOUT}.val_override_config"
    keys = {
        name: f"{ROLLOUT if job.lacks(f'{patch}.{name}') else patch}.{name}"
        for name in ("temperature", "top_p", "top_k")
    }
    job.copy(keys["temperature"], "validation.temperature")
    job.copy(keys["top_p"], "validation.top_p")
    common.put_positive(job, "validation.top_k", keys["top_k"])
    if not job.lacks(f"{patch}.n"):
        job.copy(f"{patch}.n", "validation.samples_per_prompt")


def _put_kl(job: Lowering) -> None:
    off, in_loss = "algorithm.disable_kl", "algorithm.use_kl_loss"
    if job.flag(off) and job.known(off):
        job.note(off, Verdict("conformant", "no KL in the loss or the reward", "kl"))
        return
    place = "kl.in_loss" if job.flag(in_loss) else "kl.in_reward"
    common.put_kl(job, place, "algorithm.kl_coef", "algorithm.kl_penalty", off, in_loss)
    if place == "kl.in_reward":
        common.put_kl_controller(job, "algorithm.kl_type", "algorithm.kl_target", "algorithm.kl_horizon")


def _put_optimizer(job: Lowering, worker: str, target: str) -> None:
    section = f"{worker}.optim"
    for name in ("lr", "betas", "weight_decay"):
        job.copy(f"{section}.{name}", f"{target}.{name}")
    common.put_cap(job, f"{target}.max_grad_norm", f"{worker}.max_grad_norm")
    if job.get(key := f"{section}.lr_warmup_steps") is None:
        job.put(f"{target}.warmup_iterations", None, key)
        job.copy(f"{section}.lr_warmup_ratio", f"{target}.warmup_ratio")
    else:
        job.put(f"{target}.warmup_iterations", max(0, job.whole(key)), key)
    schedule = common.put_choice(job, f"{target}.lr_schedule", key := f"{section}.lr_scheduler_type", "lr_schedule")
    if (schedule == "cosine" or not job.known(key)) and job.get(f"{section}.min_lr_ratio") is not None:
        job.copy(f"{section}.min_lr_ratio", f"{target}.min_lr_ratio")


def _put_schedule(job: Lowering) -> None:
    common.put_batches(job, "data.rollout_batch_size", f"{ACTOR}.global_batch_size")
    job.copy("trainer.max_steps", "schedule.max_iterations")
    if job.get("trainer.max_steps") is None:
        job.copy("trainer.total_epochs", "schedule.epochs")
    else:
        job.put("schedule.epochs", None)

    batch, draw = job.get("data.rollout_batch_size"), job.get(key := "data.mini_rollout_batch_size")
    if (
        isinstance(batch, int)
        and isinstance(draw, int)
        and draw > 0
        and batch % draw
        and not job.get("algorithm.online_filtering")
    ):
        reason = f"EasyR1 draws {draw} prompts at a time and discards those past {batch}; the runtime discards none"
        job.note(key, Verdict("approximate", reason, "schedule.prompts_per_iteration"))
