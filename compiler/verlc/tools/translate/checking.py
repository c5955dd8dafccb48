"""Checking a raised job against its source: it is composed, linted and lowered as any other job would be."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from verlc.core.diagnostics import Diagnostic, errors_in
from verlc.core.trees import is_under
from verlc.lint.job import load_job
from verlc.lint.rules import local_files
from verlc.recipe.fields import recipe_fields
from verlc.recipe.normal import RecipeValues, differing, is_learned, normalise
from verlc.recipe.problems import shown
from verlc.tools.importing import import_job
from verlc.tools.importing.stand_ins import StandIn
from verlc.upstream.lower.report import ClassifiedKey
from verlc.upstream.raising.state import Raising, digest


class RoundTrip(NamedTuple):
    stand_in: StandIn
    """Without the data step's hash, as that is not written yet."""
    approximations: list[ClassifiedKey]
    """Where the target's own maths is not quite the recipe's."""
    diagnostics: list[Diagnostic]
    """What `lint` says of the result."""


def check(job: Raising, words: Sequence[str]) -> RoundTrip:
    """Each difference that the dialect has not declared becomes a refusal, or outside the maths an approximation."""
    loaded = load_job(None, words, profile=job.profile.id)
    result, config = import_job(loaded), loaded.only_config()
    # The files that a job names may exist only on the cluster.
    about_files = local_files.check(config) if config else []
    errors = [found for found in errors_in(result.diagnostics) if found not in about_files]
    made = normalise(result.values) if result.values else {}
    replaced = [key for key in recipe_fields() if is_under(key, *job.stand_ins)]
    stand_in = StandIn(
        {key: made.get(key) for key in replaced if key != "data.chat_template"},
        {key: job.get(key) for key in replaced if key != "data.chat_template"},
        {name: digest(text) for name, text in job.files.items()},
    )
    for key in differing(job.recipe, made) if made else ():
        if key not in replaced and not is_under(key, *job.approximations, *job.refusals):
            _report_difference(job, key, made)
    for found in errors if not job.refusals else ():
        source = next((source for source, keys in job.keys_of.items() if set(keys) & set(found.keys)), found.code)
        job.refusals.setdefault(source, f"{job.profile.id} would stop: {found.message}")
    approximations = [entry for entry in result.fields if entry.kind == "approximate"]
    return RoundTrip(stand_in, approximations, [found for found in result.diagnostics if found.severity != "info"])


def _report_difference(job: Raising, key: str, made: RecipeValues) -> None:
    if is_learned(key):
        if _follows_a_refusal(job, key):
            return
        section = key.rpartition(".")[0]
        is_whole = section in recipe_fields() and not any(is_under(other, section) for other in made)
        job.refuse(section if is_whole else key)
    elif not is_under(key, "placement", "name", "logging.project"):
        job.approximate(f"{job.profile.id} has `{shown(made.get(key))}` for `{shown(job.get(key))}`", key)


def _follows_a_refusal(job: Raising, key: str) -> bool:
    """A refused choice leaves the target at its default one, with that one's own settings."""
    choices = ("advantage.estimator", "loss.policy", "loss.aggregation", "optimizer.lr_schedule")
    section = key.partition(".")[0]
    if key not in job.recipe and job.refusals:
        return True
    return any(is_under(choice, section) for choice in job.refusals if choice in choices)
