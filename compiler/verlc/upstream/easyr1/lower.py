"""Lowering an EasyR1 job: what needs more than a row of the key table."""

import re
from pathlib import Path

from verlc.assets.data.splits import SPLIT_WORDS
from verlc.assets.names import DATA_FORMATS, DATA_SUFFIXES, is_hub_data
from verlc.core.trees import MISSING
from verlc.core.unknown import is_unknown
from verlc.upstream.lower import common, paths
from verlc.upstream.lower.state import Lowering
from verlc.upstream.rows import lower_rows, turn_on


def lower(job: Lowering) -> None:
    """The steps before the rows write the fields whose row does not hold in every job."""
    loss = job.text(key := job.key("loss.policy"))
    if loss not in job.table.choices["policy"] and job.known(key) and not job.own_code.may_define(loss):
        # EasyR1 takes a name that it does not know as its default loss.
        job.put("loss.policy", "clipped")
    _put_schedule(job)
    lower_rows(job)

    _put_data(job, "data.train")
    action = "drop" if job.flag(key := "data.filter_overlong_prompts") else "keep-start"
    job.convert("data.overlong", action, key, why=common.OVERLONG_REASONS[action])
    _put_reward(job)
    common.check_group_size(job)
    _put_kl(job)
    _put_filter(job)
    if job.recipe["advantage.estimator"] == "gae":
        _put_critic(job)
    if job.get(job.key("validation.data")):
        _put_validation(job)


def _put_data(job: Lowering, target: str) -> None:
    key = job.key(target)
    name, _, split = job.text(key).partition("@")
    path, split = paths.from_here(job, name), split or "train"
    if not job.known(key):
        job.put(target, MISSING, key)
        if target in job.comments and is_unknown(job.get(key)):
            job.recipe[target] = [job.get(key)]
        return
    files = _files_of_split(Path(path), split) if job.files.has(path) else [path]
    if not name:
        job.ask(target, key, f"the job names no data; give {DATA_FORMATS} files, or a hub id")
    elif not job.files.has(path) and is_hub_data(name):
        job.put(target, [f"{name}@{split}"], key)
    elif not files:
        job.ask(target, key, f"`{path}` has no {DATA_FORMATS} in a split `{split}`; give the files themselves")
    else:
        paths.put_data(job, target, key, files, ["data.video_key"])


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


def _put_reward(job: Lowering) -> None:
    if not job.get(key := job.key("reward.function")):
        job.ask("reward.function", key, "the job names no reward function; give one as `FILE.py:NAME`")
        return
    path, colon, name = job.text(key).rpartition(":")
    if not colon:
        path, name = name, job.get(f"{key}_name") or "main"
    paths.put_reward(job, path, name, key)
    if job.behaviour.reward_type:
        _match_reward_type(job, job.behaviour.reward_type, paths.from_here(job, path))


def _match_reward_type(job: Lowering, key: str, path: str) -> None:
    """A recipe has no such key: the runtime reads the constant `REWARD_TYPE` from the reward's file."""
    wanted = job.choice(key, "reward_type")
    if not job.known(key):
        job.need("reward.function", key, f"{job.why_open(job.get(key))}; set `REWARD_TYPE` in the reward's file")
    elif wanted == (paths.reward_type_in(path) if job.files.has(path) else "batch"):
        job.note(key, "informational", "the runtime calls the reward function in the same way")
    else:
        reason = f"the runtime reads this from the reward's file; put `REWARD_TYPE = {wanted!r}` there"
        job.need("reward.function", key, reason)


def _put_kl(job: Lowering) -> None:
    off, in_loss = "algorithm.disable_kl", "algorithm.use_kl_loss"
    if job.flag(off) and job.known(off):
        job.note(off, "conformant", "no KL in the loss or the reward", "kl")
    else:
        place = "loss" if job.flag(in_loss) else "reward"
        turn_on(job, f"kl.in_{place}", f"KL is in the {place}", off, in_loss)


def _put_filter(job: Lowering) -> None:
    if job.flag(switch := job.key("filter")):
        job.convert("filter.keep", "mean-between", switch, why="groups are kept by their mean")
        lower_rows(job, "filter")
    else:
        job.convert("filter", None, switch, why="every group is kept")


def _put_critic(job: Lowering) -> None:
    if job.get(key := job.key("critic.path")) is None:
        job.note(key, "approximate", "EasyR1 stops without it; the recipe takes the actor's", "critic.path")
        job.rows["critic.path"] = job.rows["model.path"]
    common.put_critic(job)


def _put_validation(job: Lowering) -> None:
    """EasyR1 validates with the training sampler, except for the keys in `val_override_config`."""
    _put_data(job, "validation.data")
    for name in ("temperature", "top_p", "top_k"):
        if job.lacks(job.key(f"validation.{name}")):
            job.rows[f"validation.{name}"] = job.rows[f"sampling.{name}"]
    common.put_validation(job)


def _put_schedule(job: Lowering) -> None:
    common.put_batches(job, batch_key := job.key("schedule.prompts_per_iteration"))
    if job.get(job.key("schedule.max_iterations")) is not None:
        job.put("schedule.epochs", None)
    batch, draw = job.get(batch_key), job.get(key := job.key("filter.prompts_per_draw"))
    is_uneven = isinstance(batch, int) and isinstance(draw, int) and draw > 0 and batch % draw
    if is_uneven and not job.get(job.key("filter")):
        reason = f"EasyR1 draws {draw} prompts at a time and discards those past {batch}; the runtime discards none"
        job.note(key, "approximate", reason, "schedule.prompts_per_iteration")
