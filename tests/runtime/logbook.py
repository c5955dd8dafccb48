"""Run folders of any length and with chosen figures, written through the real store without training."""

from contextlib import closing

from verlc.recipe.batches import count_run
from verlc.recipe.model import Recipe
from verlc_runtime.runs.checkpoints import step_name, writing_checkpoint
from verlc_runtime.runs.records import (
    FINAL,
    AdvantageRecord,
    Manifest,
    MetricsRecord,
    RewardRecord,
    RunPosition,
    TrajectoryRecord,
    ValidationRecord,
)
from verlc_runtime.runs.store import RunStore, create_run, now

HEALTHY = {
    "actor/entropy": 1.0,
    "actor/kl_loss": 0.01,
    "actor/ppo_kl": 0.001,
    "response_length/clip_ratio": 0.05,
    "critic/zero_variance_groups": 0.3,
    "timing_s/gen": 3.0,
    "timing_s/update_actor": 1.0,
    "timing_s/step": 4.0,
}


def write_run(
    folder, iterations=12, *, groups=2, tokens=3, figures=None, score=None, text="a", recipe=(), events=(), turns=()
):
    """`figures(iteration)` changes the healthy metrics, and `score(iteration, sample)` scores each group's two."""
    settings = {
        "recipe_format": 1,
        "model": {"path": "a/model"},
        "data": {"train": ["rows.jsonl"]},
        "sampling": {"samples_per_prompt": 2},
        "kl": {"in_loss": {"coef": 0.1, "estimator": "k3"}},
        "schedule": {"prompts_per_iteration": groups, "prompts_per_update": groups},
    }
    job = Recipe.model_validate(settings | dict(recipe))
    plan = count_run(job, groups * iterations)
    identities = {name: {} for name in ("model", "data", "reward", "code", "environment")}
    start = {"run_id": folder.name, "status": "running", "started_at": now()}
    create_run(folder, Manifest(**start, plan=plan, recipe=job.model_dump(), **identities), {})
    with closing(RunStore(folder)) as store, store:
        for name, details in events:
            store.event(name, **details)
        for iteration in range(1, iterations + 1):
            scores = [float(score(iteration, sample) if score else sample) for sample in (0, 1)]
            store.append(_samples(iteration, groups, scores, tokens, text, turns))
            for role in ("actor", "critic") if job.active_critic else ("actor",):
                store.event(f"{role}_update", iteration=iteration)
            spread = {"mean": sum(scores) / 2, "min": min(scores), "max": max(scores)}
            metrics = HEALTHY | {f"critic/score/{name}": value for name, value in spread.items()}
            store.append(
                [MetricsRecord(iteration=iteration, metrics=metrics | (figures(iteration) if figures else {}))]
            )
            if iteration % 10 == 0 or iteration == iterations:
                _validate_and_save(store, iteration, iteration == iterations, {f"val-core/{text}/acc": spread["mean"]})
    return folder


def _samples(iteration, groups, scores, tokens, text, turns):
    said = {"prompt": text, "response": text, "response_length": tokens, "finish_reason": "stop"}
    ids = {"prompt_tokens": [7] * tokens, "response_tokens": [7] * tokens, "response_mask": [1] * tokens}
    for group in range(groups):
        origin = {"policy_version": iteration - 1, "data_file": "rows.jsonl", "data_row": group + 1}
        for sample, score in enumerate(scores):
            identity = {"iteration": iteration, "group": group, "sample": sample}
            yield TrajectoryRecord(
                **identity, **origin, **said, **ids, logprobs=[-0.693147] * tokens, turns=list(turns)
            )
            yield RewardRecord(**identity, score=score, length_penalty=0.0, details={"said": text})
            advantage = score - sum(scores) / 2
            yield AdvantageRecord(
                **identity, reward=score, advantage=advantage, advantages=None, values=None, returns=None
            )


def _validate_and_save(store, iteration, is_last, metrics):
    store.append([ValidationRecord(iteration=iteration, policy_version=iteration, metrics=metrics, samples=[])])
    position = RunPosition(iteration=iteration, actor_updates=iteration, kl_coef=0.0, logs=store.marks())
    with writing_checkpoint(store.folder, FINAL if is_last else step_name(position), position):
        pass
