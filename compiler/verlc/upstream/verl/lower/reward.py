"""The part of verl's dialect that scores responses and filters groups."""

from __future__ import annotations

from verlc.core.trees import MISSING
from verlc.recipe.problems import is_open, shown
from verlc.upstream.lower import common, paths
from verlc.upstream.lower.state import Lowering, Verdict

BUILT_IN_SCORERS = (
    "verl picks a built-in scorer by each row's `data_source`, and so does the runtime: the gsm8k, MATH, math_dapo, "
    "aime, numina and geometry3k sources score alike; code and search sources stop the run"
)
FILTER = "algorithm.filter_groups"


def put_reward(job: Lowering) -> None:
    switch = f"{job.overlay.keys['reward_model']}.enable"
    if job.get(switch) and job.flag(switch):
        _put_reward_model(job, switch)
    else:
        job.put("reward.model", None, switch, kind="conformant", why="no reward model")
        _put_function(job)
        _put_length_penalty(job)


def _put_reward_model(job: Lowering, switch: str) -> None:
    paths.put_model(job, "reward.model.path", job.overlay.keys["reward_model_path"])
    job.note(switch, Verdict("conformant", "a classifier's output is the score", "reward.model"))
    if not job.known(switch):
        job.put("reward.model.path", MISSING, switch)
    if key := job.overlay.keys.get("reward_model_trust", ""):
        job.copy(key, "reward.model.trust_remote_code")
    section = job.overlay.keys["reward"]
    for key in (f"{section}.path", f"{job.overlay.keys['length_penalty']}.enable"):
        job.note(key, Verdict("ignored-upstream", "the reward model's score takes its place"))


def _put_function(job: Lowering) -> None:
    section, dead = job.overlay.keys["reward"], job.overlay.keys.get("dead_reward")
    path_key, name_key = f"{section}.path", f"{section}.name"
    if job.get(path_key):
        if job.get(name_key) is None and name_key in job.written_as:
            paths.put_reward(job, job.text(path_key), "compute_score", path_key)
            reason = "verl stops, as this section has no default name; the recipe takes `compute_score`"
            job.note(name_key, Verdict("approximate", reason, "reward.function"))
        else:
            paths.put_reward(job, job.text(path_key), job.text(name_key), path_key, name_key)
        job.copy(f"{section}.reward_kwargs", "reward.kwargs")
    elif dead and (meant := job.get(f"{dead}.path")):
        job.put("reward.function", MISSING, path_key)
        reason = f"verl ignores `{dead}.path` and would train on its built-in scorers, NOT on `{meant}`; set this key"
        job.need("reward.function", path_key, reason)
    else:
        job.put("reward.function", "by-data-source", path_key, kind="approximate", why=BUILT_IN_SCORERS)
        if options := job.overlay.dialect.scorer_options:
            job.put("reward.kwargs", dict(options), path_key, kind="approximate", why=BUILT_IN_SCORERS)


def _put_length_penalty(job: Lowering) -> None:
    keys = job.overlay.keys
    section, limit_key = keys["length_penalty"], keys["length_limit"]
    if not job.is_stock and job.get(f"{keys.get('recipe_length_penalty')}.enable"):
        section, limit_key = keys["recipe_length_penalty"], "data.max_response_length"
    switch, manager = f"{section}.enable", keys["reward_manager"]
    if not job.get(switch):
        job.put("reward.length_penalty", None, switch, kind="conformant", why="no penalty for long responses")
        return
    if job.get(manager) != "dapo" and not is_open(job.get(manager)):
        job.note(switch, Verdict("ignored-upstream", "only the `dapo` reward manager applies the length penalty"))
        return
    job.flag(switch)
    job.text(manager)
    for key in (switch, manager):
        job.note(key, Verdict("conformant", "long responses are penalised", "reward.length_penalty"))
    doubts = [key for key in (switch, manager) if not job.known(key)]
    job.put("reward.length_penalty.buffer_tokens", job.whole(f"{section}.len"), f"{section}.len", *doubts)
    job.copy(f"{section}.penalty_factor", "reward.length_penalty.factor")
    job.put("reward.length_penalty.max_tokens", job.whole(limit_key), limit_key)


def put_components(job: Lowering) -> None:
    """GDPO's reward details and their weights."""
    names_key, weights_key = "algorithm.gdpo_reward_keys", "algorithm.gdpo_reward_weights"
    names, weights, target = job.get(names_key), job.get(weights_key), "advantage.components"
    job.recipe[target] = MISSING
    if unknown := [key for key in (names_key, weights_key) if is_open(job.get(key))]:
        for key in unknown:
            job.need(target, key, job.why_open(job.get(key)))
    elif not (isinstance(names, list) and names):
        message = f"`gdpo` needs a list of the reward's details in `{names_key}`, not `{shown(names)}`"
        job.reject(names_key, message, f"add +{names_key}=[NAME,...]")
    elif weights is not None and not (
        isinstance(weights, list) and len(weights) >= len(names) and all(isinstance(w, int | float) for w in weights)
    ):
        job.reject(weights_key, f"`{weights_key}` must hold a number for each of the {len(names)} reward keys")
    else:
        components: dict[str, float] = {}
        for name, weight in zip(map(str, names), weights or [1] * len(names), strict=False):
            components[name] = components.get(name, 0.0) + weight
        job.put(target, components, names_key, weights_key, kind="conformant", why="the same details and weights")


def put_filter(job: Lowering) -> bool:
    """Whether the job filters groups. Of the older trainers, only DAPO's and those modelled on it do."""
    if not job.get(switch := f"{FILTER}.enable"):
        job.put("filter", None, switch, kind="conformant", why="every group is kept")
        return False
    if job.is_stock and not job.has_v1_trainer:
        job.note(switch, Verdict("ignored-upstream", "this trainer does not filter groups"))
        return False
    job.flag(switch)
    job.put("filter.keep", "varied", switch, kind="conformant", why="groups whose metric does not vary are dropped")
    if job.get(key := f"{FILTER}.metric") is None:
        job.put("filter.metric", MISSING, key)
        job.need("filter.metric", key, "the job names no metric; give `score`, or one of the reward's details")
    elif (metric := job.text(key)) in job.overlay.choices["filter_metric"]:
        job.put("filter.metric", "score", key, kind="conformant", why="the reward, which a recipe calls `score`")
    else:
        job.put("filter.metric", metric, key)
    if job.has_v1_trainer:
        job.put("filter.refill", "two-per-drop")
        job.put("filter.max_draws", None)
        for key in (f"{FILTER}.max_num_gen_batches", "data.gen_batch_size"):
            job.note(key, Verdict("ignored-upstream", "this trainer draws two prompts for each group that it drops"))
    else:
        common.put_positive(job, "filter.max_draws", f"{FILTER}.max_num_gen_batches")
        common.put_positive(job, "filter.prompts_per_draw", "data.gen_batch_size")
    return True
