"""Scoring the policy on held-out prompts, with sampling settings of their own."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean

from verlc.recipe.model import Validation
from verlc_runtime.data.prompts import PromptSet
from verlc_runtime.identity import derive_seed
from verlc_runtime.own_code.calls import seed_user_code
from verlc_runtime.rollout.engine import Request
from verlc_runtime.runs.records import ValidationRecord, ValidationSample
from verlc_runtime.runs.store import finite
from verlc_runtime.trainer.collecting import Collector
from verlc_runtime.trainer.environment import Trajectory

PROMPTS_AT_ONCE = 1024
TURN_STATISTICS: dict[str, Callable[[list[int]], float]] = {"mean": fmean, "min": min, "max": max}


def is_due(settings: Validation, iteration: int, iterations: int) -> bool:
    """Whether to validate once `iteration` iterations are done."""
    if iteration == 0:
        return settings.before_training or settings.only
    return (iteration == iterations and settings.at_end) or bool(settings.every and iteration % settings.every == 0)


def validate(
    collector: Collector, settings: Validation, prompts: PromptSet, iteration: int, version: int
) -> ValidationRecord:
    seed, size = collector.recipe.sampling.seed, settings.samples_per_prompt
    decoding = replace(collector.decoding, temperature=settings.temperature, top_p=settings.top_p, top_k=settings.top_k)
    sums: dict[tuple[str, str], float] = defaultdict(float)
    counts: Counter[tuple[str, str]] = Counter()
    shown: list[ValidationSample] = []
    turns: list[int] = []
    collector.tracker.restart()
    seed_user_code(seed, "validation", iteration)
    if collector.ahead:
        collector.ahead.result()
    collector.engine.wake(version)
    for start in range(0, len(prompts), PROMPTS_AT_ONCE):
        some = {index: prompts[index] for index in range(start, min(len(prompts), start + PROMPTS_AT_ONCE))}
        requests = [Request(p.context, size, derive_seed(seed, "validation", i), p.pictures) for i, p in some.items()]
        asked = list(some.values())
        for group in collector.scored(asked, collector.generate(asked, requests, decoding)):
            turns += (one.episode.num_turns for one in group)
            for one in group:
                for name, value in _scores(one).items():
                    key = (str(one.prompt.example.data_source or "unknown"), name)
                    sums[key] += value
                    counts[key] += 1
            if len(shown) < settings.logged_samples:
                first = group[0]
                shown.append(
                    ValidationSample(prompt=first.prompt.example.text, response=first.text, score=first.score.total)
                )
    collector.engine.sleep()
    metrics = {"timing_s/testing": collector.tracker.seconds}
    for (source, name), total in sums.items():
        is_core = name == ("acc" if (source, "acc") in sums else "reward")
        metrics[f"val-{'core' if is_core else 'aux'}/{source}/{name}/mean@{size}"] = total / counts[source, name]
    if collector.agent:
        metrics |= {f"val-aux/num_turns/{name}": float(of(turns)) for name, of in TURN_STATISTICS.items()}
    return ValidationRecord(iteration=iteration, policy_version=version, metrics=finite(metrics), samples=shown)


def _scores(trajectory: Trajectory) -> dict[str, float]:
    score = trajectory.score
    return {"reward": score.total, **(score.numbers if score.details else {"acc": score.value})}
