"""A plan as one document, which is both the JSON output and the source of the page."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from verlc.core.diagnostics import errors_in
from verlc.recipe import Recipe
from verlc.tools.plan.estimate import memory_of, omissions, shapes_of, tuned
from verlc.tools.plan.fit import fit
from verlc.tools.plan.gpus import Gpu
from verlc.tools.plan.memory import Shapes
from verlc.tools.plan.objective import describe_objective
from verlc.tools.plan.step import count_checkpoints, updates_of
from verlc.tools.plan.subject import Subject
from verlc.tools.plan.tuning import choices
from verlc.tools.plan.variants import Changes, changed, for_gpus, words_for

_LENGTH = ("schedule.prompts_per_iteration", "schedule.epochs", "schedule.max_iterations", "data.max_rows")
_UPDATES = (*_LENGTH, "schedule.prompts_per_update", "schedule.passes", "schedule.frozen_iterations")
_NEEDS = {
    "iterations": _LENGTH,
    "trajectories": (*_LENGTH, "sampling.samples_per_prompt"),
    "actor_updates": _UPDATES,
    "critic_updates": (*_UPDATES, "advantage.estimator", "critic.prompts_per_update", "critic.passes"),
}


class Counts(NamedTuple):
    """What the runtime forecasts for a recipe."""

    figures: Mapping[str, int | None]
    upper_bound: bool
    notes: list[str]


class Question(NamedTuple):
    gpu: Gpu | None = None
    gpus: int | None = None
    model_config: Path | None = None
    fit: bool = False


def make_plan(subject: Subject, question: Question, count: Callable[[Recipe], Counts]) -> dict[str, Any]:
    placed: Changes = for_gpus(subject, question.gpus) if question.gpus else {}
    words, subject = words_for(subject, placed), changed(subject, placed)
    shapes, memory_notes = shapes_of(subject, question.model_config)
    fitted: dict[str, Any] | None = None
    if question.fit and question.gpu:
        fitted = {"found": False, "overrides": [], "reasons": {}, "left_alone": []}
        if shapes:
            found = fit(subject, shapes, question.gpu)
            overrides = [*words, *words_for(subject, found.changes)]
            reasons = dict(zip(overrides, [*["for --gpus"] * len(words), *found.reasons.values()], strict=True))
            fitted |= {"found": not found.obstacle, "overrides": overrides, "reasons": reasons}
            fitted |= {"left_alone": found.left_alone, "obstacle": found.obstacle}
            subject = found.subject
        else:
            fitted["obstacle"] = memory_notes[0]
    given, subject = subject.recipe.placement, tuned(subject, shapes, question.gpu)
    memory = _memory(subject, shapes, question.gpu) if shapes else {"memory": None, "fits": None, "memory_notes": []}
    return {
        "profile": subject.layout and subject.layout.config.profile.id,
        **_counts(subject, count(subject.recipe)),
        "step": _step(subject),
        "objective": describe_objective(subject),
        "model": _model(subject, shapes),
        "gpus": subject.gpus,
        "gpu": question.gpu and {**question.gpu._asdict(), "usable_bytes": question.gpu.usable},
        "chosen": choices(given, subject.recipe.placement),
        **memory,
        "memory_notes": [*memory_notes, *memory["memory_notes"]],
        "fit": fitted,
    }


def _counts(subject: Subject, counts: Counts) -> dict[str, Any]:
    figures = {name: size if subject.knows(*_NEEDS.get(name, ())) else None for name, size in counts.figures.items()}
    if subject.knows("advantage.estimator") and not subject.recipe.active_critic:
        figures["critic_updates"] = 0
    notes = [*counts.notes, *subject.notes]
    if subject.job and (errors := errors_in(subject.job.diagnostics)):
        notes.append(f"upstream would stop on this job: {errors[0].message} (see `verlc lint`)")
    checkpoints = count_checkpoints(subject, figures["iterations"])
    return {**figures, "checkpoints": checkpoints, "upper_bound": counts.upper_bound, "notes": notes}


def _known(subject: Subject, key: str) -> Any:
    return subject.values.get(key) if subject.knows(key) else None


def _step(subject: Subject) -> dict[str, Any]:
    prompts, samples = _known(subject, "schedule.prompts_per_iteration"), _known(subject, "sampling.samples_per_prompt")
    return {
        "prompts": prompts,
        "samples_per_prompt": samples,
        "sequences": prompts and samples and prompts * samples,
        "max_prompt_tokens": _known(subject, "data.max_prompt_tokens"),
        "max_response_tokens": _known(subject, "sampling.max_response_tokens"),
        "mean_tokens": subject.mean_tokens,
        "actor": updates_of(subject, "actor")._asdict(),
        "critic": updates_of(subject, "critic")._asdict() if subject.recipe.active_critic else None,
    }


def _model(subject: Subject, shapes: Shapes | None) -> dict[str, Any]:
    lora, shape = subject.recipe.model.lora, shapes and shapes.actor
    trained = shape and (shape.adapter_parameters(lora, not subject.layout) if lora else shape.parameters())
    return {
        "path": _known(subject, "model.path"),
        "lora_rank": _known(subject, "model.lora.rank"),
        "parameters": shape and shape.parameters(),
        "trained_parameters": trained if subject.knows("model.lora") else None,
        "experts": shape and shape.experts,
    }


def _memory(subject: Subject, shapes: Shapes, gpu: Gpu | None) -> dict[str, Any]:
    memory = memory_of(subject, shapes, gpu)
    if isinstance(memory, str):
        return {"memory": None, "fits": None, "memory_notes": [memory]}
    phases = [{"phase": name, **parts.rounded, "total": parts.total} for name, parts in memory.phases.items()]
    fits = gpu and not memory.excess(gpu)
    is_stopped = subject.job and errors_in(subject.job.diagnostics)
    return {
        "memory": {"basis": "estimate" if subject.layout else "runtime", "peak": memory.peak, "phases": phases},
        # Mending the error may well change the placement, so room for this one settles nothing.
        "fits": None if fits and is_stopped else fits,
        "memory_notes": [*memory.notes, *omissions(subject, shapes)],
    }
