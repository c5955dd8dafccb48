"""EasyR1's dialect."""

from __future__ import annotations

import re
from pathlib import Path

from verlc.config import MISSING
from verlc.errors import InputError
from verlc.lower import common, paths
from verlc.lower.state import Lowering, Verdict
from verlc.recipe.local import DATA_SUFFIXES, is_hub_id
from verlc.source import Source

ACTOR, MODEL, OPTIM, ROLLOUT = "worker.actor", "worker.actor.model", "worker.actor.optim", "worker.rollout"


def lower_easyr1(job: Lowering) -> None:
    common.put_basics(job, "easyr1", ROLLOUT, MODEL)
    paths.put_model(job, f"{MODEL}.model_path")
    _put_lora(job)
    _put_data(job)
    _put_prompts(job)
    _put_reward(job)
    _put_loss(job)
    _put_kl(job)
    _put_optimizer(job)
    _put_schedule(job)


def _put_lora(job: Lowering) -> None:
    key = f"{MODEL}.lora.rank"
    if (rank := job.whole(key)) <= 0:
        job.put("model.lora", None, key, kind="conformant", why="every weight is trained")
        return
    job.put("model.lora.rank", rank, key)
    job.copy(f"{MODEL}.lora.alpha", "model.lora.alpha")
    job.copy(f"{MODEL}.lora.exclude_modules", "model.lora.exclude_modules")
    targets = job.text(key := f"{MODEL}.lora.target_modules")
    if targets == "all-linear":
        job.put("model.lora.target_modules", targets, key)
    else:
        names = [name.strip() for name in targets.split(",") if name.strip()]
        job.put("model.lora.target_modules", names, key, kind="conformant", why="the same modules, as a list")


def _put_data(job: Lowering) -> None:
    key = "data.train_files"
    name, _, split = job.text(key).partition("@")
    path, split = paths.from_here(job, name), split or "train"
    if not job.known(key):
        job.put("data.train", MISSING, key)
        return
    files = _files_of_split(Path(path), split) if job.files.has(path) else [path]
    if not name:
        reason = "the job names no data; give Parquet, JSONL or JSON files"
    elif not job.files.has(path) and is_hub_id(name) and not name.endswith(DATA_SUFFIXES):
        reason = f"the runtime reads local files only; download the `{split}` split of `{name}` and give its files"
    elif not files:
        reason = f"`{path}` has no Parquet, JSONL or JSON in a split `{split}`; give the files to train on"
    else:
        paths.put_data(job, key, files, ["data.image_key", "data.video_key"])
        return
    job.put("data.train", MISSING, key)
    job.need("data.train", key, reason)


def _files_of_split(path: Path, split: str) -> list[str]:
    """In a folder, Hugging Face `datasets` tells splits by a word in the name. Without any, all files are `train`."""
    if not path.is_dir():
        return [str(path)] if split == "train" else []
    files = sorted(file for file in path.rglob("*") if file.suffix in DATA_SUFFIXES)
    aliases = {
        "train": "train|training",
        "validation": "validation|valid|dev|val",
        "test": "test|testing|eval|evaluation",
    }

    def named(words: str) -> list[str]:
        pattern = re.compile(rf"(^|[-._ 0-9/])({words})[-._ 0-9/]")
        return [str(file) for file in files if pattern.search(file.relative_to(path).as_posix())]

    if named("|".join(aliases.values())):
        return named(aliases.get(split, re.escape(split)))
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


def _match_reward_type(job: Lowering, key: str, path: str) -> None:
    """A recipe has no such key: the runtime reads the constant `REWARD_TYPE` from the reward's file."""
    wanted = job.choice(key, "reward_type")
    try:
        text = Source.read(path).text if job.files.has(path) else ""
    except InputError:
        text = ""
    declared = re.search(r"""^REWARD_TYPE\b[^=\n]*=\s*["'](\w+)["']""", text, re.MULTILINE)
    if not job.known(key):
        job.need("reward.function", key, f"{job.why_open(job.get(key))}; set `REWARD_TYPE` in the reward's file")
    elif wanted == (declared[1] if declared else "batch"):
        job.note(key, Verdict("informational", "the runtime calls the reward function in the same way"))
    else:
        job.need(
            "reward.function",
            key,
            f"the runtime reads this from the reward's file; put `REWARD_TYPE = {wanted!r}` there",
        )


def _put_loss(job: Lowering) -> None:
    if job.text(key := f"{ACTOR}.loss_type") == "default" or not job.known(key):
        job.put("loss.policy", "clipped", key, kind="conformant", why="the same maths, which a recipe calls `clipped`")
    common.put_cap(job, "loss.dual_clip", f"{ACTOR}.clip_ratio_dual")
    common.put_choice(job, "loss.aggregation", f"{ACTOR}.loss_avg_mode", "aggregation")


def _put_kl(job: Lowering) -> None:
    off, in_loss = "algorithm.disable_kl", "algorithm.use_kl_loss"
    if job.flag(off) and job.known(off):
        job.note(off, Verdict("conformant", "no KL in the loss or the reward", "kl"))
        return
    place = "kl.in_loss" if job.flag(in_loss) else "kl.in_reward"
    common.put_kl(job, place, "algorithm.kl_coef", "algorithm.kl_penalty", off, in_loss)
    if place == "kl.in_reward":
        common.put_kl_controller(job, "algorithm.kl_type", "algorithm.kl_target", "algorithm.kl_horizon")


def _put_optimizer(job: Lowering) -> None:
    common.put_cap(job, "optimizer.max_grad_norm", f"{ACTOR}.max_grad_norm")
    if job.get(key := f"{OPTIM}.lr_warmup_steps") is None:
        job.put("optimizer.warmup_iterations", None, key)
        job.copy(f"{OPTIM}.lr_warmup_ratio", "optimizer.warmup_ratio")
    else:
        job.put("optimizer.warmup_iterations", max(0, job.whole(key)), key)
    schedule = common.put_choice(job, "optimizer.lr_schedule", key := f"{OPTIM}.lr_scheduler_type", "lr_schedule")
    if (schedule == "cosine" or not job.known(key)) and job.get(f"{OPTIM}.min_lr_ratio") is not None:
        job.copy(f"{OPTIM}.min_lr_ratio", "optimizer.min_lr_ratio")


def _put_schedule(job: Lowering) -> None:
    common.put_batches(job, "data.rollout_batch_size", f"{ACTOR}.global_batch_size")
    job.copy("trainer.max_steps", "schedule.max_iterations")
    if job.get("trainer.max_steps") is None:
        job.copy("trainer.total_epochs", "schedule.epochs")
    else:
        job.put("schedule.epochs", None)

    batch, draw = job.get("data.rollout_batch_size"), job.get(key := "data.mini_rollout_batch_size")
    if isinstance(batch, int) and isinstance(draw, int) and draw > 0 and batch % draw:
        reason = f"EasyR1 draws {draw} prompts at a time and discards those past {batch}; the runtime discards none"
        job.note(key, Verdict("approximate", reason, "schedule.prompts_per_iteration"))
