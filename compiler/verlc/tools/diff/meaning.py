"""A recipe's values in one spelling, so that two jobs which train alike compare equal.

A meaning is a map by dotted key. It leaves out whatever is null or has no effect in the job, and may hold unknowns.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

from verlc.recipe.fields import recipe_fields, section_of
from verlc.recipe.local import is_here, is_hub_data
from verlc.recipe.model import BUILT_IN_REWARDS, Recipe
from verlc.recipe.problems import is_open
from verlc.upstream.lower.objective import READERS

Meaning = dict[str, Any]

BEYOND_ANY_RATIO = 1e9
"""Every loss clamps its ratio at e^20, so a bound this high never acts."""
BEYOND_ANY_RUN = 1_000_000
"""An interval, in iterations, that only the end of a run triggers."""

_RUNTIME_ONLY = (
    "recipe_format",
    "reward.timeout_seconds",
    "reward.concurrency",
    "logging.token_records",
    "checkpoints.minutes",
)
_RATIO_CLIPS = ("clipped", "cispo", "clip_cov", "gspo", "gspo_sequence")
_PATHS = (
    *("model.path", "model.tokenizer", "model.lora.adapter", "critic.path", "critic.lora.adapter"),
    *("reward.model.path", "data.image_dir", "data.prompt_template"),
)


def values_of(recipe: Recipe) -> dict[str, Any]:
    """By dotted key, with maps whole."""

    def leaves(section: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in section.items():
            is_section = section_of(recipe_fields()[prefix + name]) and value
            yield from leaves(value, f"{prefix}{name}.") if is_section else [(prefix + name, value)]

    return dict(leaves(recipe.model_copy(update={"critic": recipe.active_critic}).model_dump(), ""))


def meaning_of(values: Mapping[str, Any]) -> Meaning:
    meaning = {key: value for key, value in _with_defaults(values, "") if value not in (None, {}, [])}
    for step in (_objective, _optimisers, _schedule, _inputs, _surroundings):
        step(meaning)
    return {key: value for key, value in meaning.items() if value is not None and key not in _RUNTIME_ONLY}


def is_under(key: str, *sections: str) -> bool:
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def _with_defaults(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, field in recipe_fields().items():
        if not key.startswith(prefix) or "." in key.removeprefix(prefix):
            continue
        if not section_of(field):
            yield key, values.get(key, None if field.is_required() else field.default)
        elif field.default is not None or any(other.startswith(f"{key}.") for other in values):
            yield from _with_defaults(values, f"{key}.")


def _drop(meaning: Meaning, *sections: str) -> None:
    for key in [key for key in meaning if is_under(key, *sections)]:
        del meaning[key]


def _at_least(value: Any, bound: Any) -> bool:
    return isinstance(value, int | float) and isinstance(bound, int | float) and value >= bound


def _objective(meaning: Meaning) -> None:
    estimator, policy = meaning["advantage.estimator"], meaning["loss.policy"]
    if estimator == "rloo_vectorized" and _at_least(meaning.get("sampling.samples_per_prompt"), 2):
        meaning["advantage.estimator"] = "rloo"
    if estimator == "remax_outcome" and "kl.in_reward.coef" not in meaning:
        meaning["advantage.estimator"] = "remax"
    if policy in _RATIO_CLIPS and _at_least(meaning["loss.clip_low"], 1):
        meaning["loss.clip_low"] = 1.0
    if _at_least(meaning.get("loss.dual_clip"), BEYOND_ANY_RATIO):
        del meaning["loss.dual_clip"]
    is_unclipped = meaning["loss.clip_low"] == 1 and _at_least(meaning["loss.clip_high"], BEYOND_ANY_RATIO)
    if policy == "clipped" and is_unclipped and "loss.dual_clip" not in meaning:
        policy = meaning["loss.policy"] = "importance_sampling"
    for key, readers in READERS.items():
        name = policy if key.startswith("loss.") else estimator
        if name not in readers and not is_open(name):
            meaning.pop(key, None)

    regulariser = meaning.pop("loss.regulariser_aggregation", meaning["loss.aggregation"])
    if policy == "geo_mean":
        meaning["loss.aggregation"] = "seq-mean-token-mean"
    if regulariser != meaning["loss.aggregation"] and (meaning["loss.entropy_coef"] or "kl.in_loss.coef" in meaning):
        meaning["loss.regulariser_aggregation"] = regulariser
    if any(value == "seq-mean-token-sum-norm" for key, value in meaning.items() if key.endswith("aggregation")):
        meaning.setdefault("loss.scale_tokens", meaning["sampling.max_response_tokens"])
    else:
        meaning.pop("loss.scale_tokens", None)
    if "correction.reject" in meaning and isinstance(rules := meaning["correction.reject"], list):
        meaning["correction.reject"] = list(map(_rejection, rules))


def _rejection(rule: Mapping[str, Any]) -> dict[str, Any]:
    upper, lower = rule["upper"], rule.get("lower")
    if not rule["measure"].endswith("k1") or is_open(upper):
        return {"measure": rule["measure"], "upper": upper}
    return {"measure": rule["measure"], "upper": _rounded(upper), "lower": _rounded(lower or 1 / upper)}


def _rounded(number: float) -> float:
    """Some releases state a bound as its inverse."""
    return float(f"{number:.12g}") if math.isfinite(number) else number


def _optimisers(meaning: Meaning) -> None:
    for section in ("optimizer", "critic.optimizer"):
        if (schedule := meaning.get(f"{section}.lr_schedule")) is None:
            continue
        steps = meaning.get(f"{section}.warmup_iterations")
        if isinstance(steps, int) or not meaning[f"{section}.warmup_ratio"]:
            del meaning[f"{section}.warmup_ratio"]
        if steps == 0:
            del meaning[f"{section}.warmup_iterations"]
        if schedule in ("constant", "linear"):
            del meaning[f"{section}.cosine_cycles"]
        if schedule == "constant":
            del meaning[f"{section}.min_lr_ratio"]


def _schedule(meaning: Meaning) -> None:
    # An epoch is at least one iteration long.
    if _at_least(meaning.get("schedule.epochs"), meaning.get("schedule.max_iterations")):
        del meaning["schedule.epochs"]
    if "critic.value_clip" in meaning:
        meaning.setdefault("critic.path", meaning.get("model.path"))
        for name in ("prompts_per_update", "passes"):
            meaning.setdefault(f"critic.{name}", meaning.get(f"schedule.{name}"))
    if meaning.get("filter.keep") == "varied":
        _drop(meaning, "filter.low", "filter.high")
    if meaning.get("filter.refill") == "whole-draws":
        meaning.setdefault("filter.prompts_per_draw", meaning.get("schedule.prompts_per_iteration"))
    else:
        _drop(meaning, "filter.prompts_per_draw")


def _inputs(meaning: Meaning) -> None:
    if meaning["data.layout"] == "verl" and meaning.get("data.answer_key") == "answer":
        del meaning["data.answer_key"]
    if "model.lora.rank" in meaning:
        del meaning["model.freeze_vision_tower"]
    if "reward.length_penalty.factor" in meaning:
        meaning.setdefault("reward.length_penalty.max_tokens", meaning["sampling.max_response_tokens"])
    if "reward.model.path" in meaning:
        _drop(meaning, "reward.function", "reward.signature", "reward.kwargs", "reward.skip_special_tokens")
    elif meaning["reward.function"] in BUILT_IN_REWARDS:
        meaning["reward.signature"] = "verl"
    elif ":" in meaning["reward.function"]:
        file, _, name = meaning["reward.function"].rpartition(":")
        meaning["reward.function"] = f"{place(file)}:{name}"
    for key in meaning.keys() & _PATHS:
        meaning[key] = place(meaning[key])
    for key in ("data.train", "validation.data"):
        if isinstance(meaning.get(key), list):
            meaning[key] = list(map(_data_place, meaning[key]))


def _data_place(entry: str) -> str:
    bare = entry.removesuffix("@train")
    if is_hub_data(bare) and not is_here(bare.partition("@")[0]) and not is_open(bare):
        return bare if "@" in bare else f"{bare}@train"
    return str(place(entry if is_open(entry) else bare))


def place(name: Any) -> Any:
    """The whole path of what is on this machine: each system is started from a folder of its own."""
    if not isinstance(name, str) or "://" in name or is_open(name):
        return name
    if os.path.exists(path := os.path.expanduser(name)):
        return os.path.abspath(path)
    folder, mark, split = path.rpartition("@")
    return f"{os.path.abspath(folder)}@{split}" if mark and os.path.isdir(folder) else name


def _surroundings(meaning: Meaning) -> None:
    end = meaning.get("schedule.max_iterations")
    for key, at_end in (("checkpoints.every", True), ("validation.every", meaning.get("validation.at_end"))):
        if at_end and (_at_least(meaning.get(key), end) or _at_least(meaning.get(key), BEYOND_ANY_RUN)):
            del meaning[key]
    if meaning.get("validation.temperature") == 0:
        _drop(meaning, "validation.top_p", "validation.top_k")
    if isinstance(meaning.get("logging.to"), list):
        meaning["logging.to"] = sorted(meaning["logging.to"])
