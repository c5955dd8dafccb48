"""Raising a recipe to verl, with its FSDP engine and vLLM: what needs more than a row of the key table."""

from __future__ import annotations

import os
from typing import Any

from verlc.assets.data.text_rows import DELIMITED_SUFFIXES
from verlc.assets.names import DATA_SUFFIXES, is_hub_data
from verlc.frontend.overrides import format_value
from verlc.recipe.normal import BEYOND_ANY_RUN
from verlc.upstream.raising import common
from verlc.upstream.raising.data import COLUMN_OPTIONS, CONTENT_OPTIONS, data_sets, put_data
from verlc.upstream.raising.rewards import reward_function
from verlc.upstream.raising.state import Raising
from verlc.upstream.rows import raise_rows
from verlc.upstream.verl.raising.objective import put_objective

YAML_HEAD = {"defaults": ["ppo_trainer", "_self_"], "hydra": {"searchpath": ["pkg://verl.trainer.config"]}}
YAML_USAGE = "--config-path THIS_FOLDER --config-name {name}"
# A quote ends Hydra's value, and `datasets` expands variables and patterns.
MISREAD_IN_PATHS = "'$*?["


def spell_key(key: str, is_new: bool) -> str:
    return f"+{key}" if is_new else key


def spell_value(value: Any) -> str:
    return format_value(value)


def raise_recipe(job: Raising) -> None:
    _put_data(job)
    if not job.uses("reward.model"):
        _put_reward_function(job)
    _put_overlong(job)
    put_objective(job)
    _put_end(job)
    common.put_first_validation(job)
    if job.uses("validation"):
        job.set("actor_rollout_ref.rollout.val_kwargs.do_sample", job.get("validation.temperature") != 0)
    raise_rows(job)
    if job.uses(section := "reward.length_penalty"):
        job.set(job.behaviour.reward_manager, "dapo", section)
        job.set(switch := job.key(section), True, section)
        job.set(f"{switch.rpartition('.')[0]}.log", False)
    for field in ("optimizer.lr_schedule", "critic.optimizer.lr_schedule"):
        if job.get(field) == "linear":
            job.refuse(field, "with FSDP it has only constant and cosine")
    common.put_requirements(job)
    for field, keys in job.keys_of.items():
        if any("${" in str(job.values[key]) for key in keys):
            job.refuse(field, "verl resolves its config twice, so no escape keeps a `${` as text")


def _put_data(job: Raising) -> None:
    """verl reads a list of files of chat messages, and has no key for a template or an image's size."""
    has_messages = job.known("data.layout") == "verl" and not any(map(job.uses, [*CONTENT_OPTIONS, "data.answer_key"]))
    is_readable = has_messages and all(_is_readable(entry) for entries in data_sets(job).values() for entry in entries)
    put_data(job, is_readable, [*COLUMN_OPTIONS, *CONTENT_OPTIONS])


def _is_readable(entry: str) -> bool:
    """verl reads no CSV or TSV, no folder and no hub id."""
    if entry.lower().endswith(DATA_SUFFIXES):
        return not entry.lower().endswith(DELIMITED_SUFFIXES)
    return not (is_hub_data(entry) or os.path.isdir(entry.partition("@")[0]))


def _put_reward_function(job: Raising) -> None:
    if job.get("reward.function") == "by-data-source":
        if (job.get("reward.kwargs") or {}) != job.behaviour.scorer_options:
            reason = f"{job.profile.id} looks for a GSM8K or DAPO answer in other parts of a response"
            job.approximate(reason, "reward.kwargs")
        return
    section, (file, _, name) = job.key("reward.function"), reward_function(job).rpartition(":")
    job.set(f"{section}.path", file, "reward.function", "reward.signature")
    job.set(f"{section}.name", name, "reward.function")
    if job.get("reward.kwargs"):
        job.set(f"{section}.reward_kwargs", job.get("reward.kwargs"), "reward.kwargs")


def _put_overlong(job: Raising) -> None:
    wanted, action = job.known(field := "data.overlong"), job.behaviour.overlong
    job.set("data.filter_overlong_prompts", wanted == "drop" or action == "fail", field)
    if wanted != "drop" and action == "truncation":
        names = {ours: name for name, ours in job.table.choices["truncation"].items()}
        job.set("data.truncation", names[wanted], field)
    elif wanted not in ("drop", action):
        instead = "is dropped" if action == "fail" else "keeps its end"
        job.approximate(f"in {job.profile.id} an overlong prompt {instead}, where the source has `{wanted}`", field)


def _put_end(job: Raising) -> None:
    iterations = job.get("schedule.max_iterations")
    if not job.uses("schedule.epochs"):
        # verl stops with the epochs, and each is at least one iteration long.
        epochs = job.stock.get(job.key("schedule.epochs"))
        job.write("schedule.epochs", max(iterations, epochs) if isinstance(iterations, int) else iterations)
    # verl saves and validates at the end only if it does so at some interval.
    for field, at_end in (("checkpoints.every", True), ("validation.every", job.get("validation.at_end"))):
        if at_end and not job.uses(field):
            job.write(field, iterations or BEYOND_ANY_RUN)
