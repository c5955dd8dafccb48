"""A job with some of its placement changed."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from verlc.core.errors import InputError, VerlcError
from verlc.core.source import COMMAND_LINE, Position
from verlc.core.trees import set_at
from verlc.frontend.launch import Analysis, Word
from verlc.lint.job import Job
from verlc.recipe.problems import validate_tree
from verlc.tools.plan.gpus import USUAL_NODE
from verlc.tools.plan.planned_job import PlannedJob, planned_upstream_job
from verlc.upstream.masking import mask_analysis, mask_config

Changes = Mapping[str, Any]
"""By upstream's key for an upstream job, and by the recipe's for a recipe."""


def word_for(job: PlannedJob, key: str, value: Any) -> str:
    """An override for upstream, or what `--set` takes."""
    is_new = job.layout and key not in job.layout.config.values
    return f"{'++' if is_new else ''}{key}={value if isinstance(value, str) else json.dumps(value)}"


def changed(job: PlannedJob, changes: Changes) -> PlannedJob:
    """Raises VerlcError if the changed job is invalid."""
    if not changes:
        return job
    if job.upstream:
        words = [word_for(job, *change) for change in changes.items()]
        return planned_upstream_job(_with_words(job.upstream, words), job.mean_tokens)
    # What the user left out stays so, since verlc chooses some such values itself.
    tree = job.recipe.model_dump(exclude_unset=True)
    for key, value in changes.items():
        set_at(tree, key, value)
    recipe, problems = validate_tree(tree)
    if recipe is None:
        raise VerlcError(problems[0].message, "change the recipe's `placement`, or --gpus")
    return replace(job, recipe=recipe)


def _with_words(job: Job, words: list[str]) -> Job:
    """The words go to the launch and not to its script, which might take the first for an option of its own."""
    target = job.only_target()
    assert target is not None
    added = (Word(text, Position(COMMAND_LINE, line, 1, len(text))) for line, text in enumerate(words, 1))
    launch = replace(target.launch, words=(*target.launch.words, *added))
    analysis = Analysis([launch], sources=dict(job.analysis.sources), unknowns=job.analysis.unknowns)
    context = replace(job.context, named=target.choice)
    target = context.target(launch, analysis)
    mask_analysis(analysis, job.secrets)
    target = replace(target, config=mask_config(target.config, job.secrets))
    return Job(context, job.is_script, analysis, (target,), job.secrets, (tuple(analysis.diagnostics),))


def changes_for_gpus(job: PlannedJob, gpus: int) -> Changes:
    if job.layout:
        cluster = job.layout.cluster
        most = min(gpus, max(cluster.count("gpus_per_node"), USUAL_NODE))
        sizes = [cluster.count("gpus_per_node", most)] * (gpus > most) + list(range(most, 0, -1))
        per_node = next(size for size in sizes if gpus % size == 0)
        wanted = {"gpus_per_node": per_node, "nodes": gpus // per_node}
        return {str(cluster.key(name)): size for name, size in wanted.items() if cluster.get(name) != size}
    placement = job.recipe.placement
    for_vllm = (placement.vllm.own_replicas or 0) * placement.vllm.tensor_parallel
    if gpus <= for_vllm:
        raise InputError(f"the recipe's vLLM replicas alone take {for_vllm} GPUs", "raise --gpus")
    own = {"placement.backend": "fsdp" if gpus > 1 else placement.backend, "placement.workers": gpus - for_vllm}
    return {key: value for key, value in own.items() if job.values[key] != value}
