"""Holding a raised job against its source: it is composed, linted and lowered as any other job would be."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from verlc.core.diagnostics import Diagnostic, errors_in
from verlc.lint.job import load_job
from verlc.lint.rules import local_files as at_hand
from verlc.recipe.fields import recipe_fields
from verlc.recipe.problems import shown
from verlc.tools.diff.comparison import differing, is_learned
from verlc.tools.diff.meaning import Meaning, is_under, meaning_of
from verlc.tools.diff.stand_ins import StandIn, digest
from verlc.tools.importing import import_job
from verlc.tools.translate.state import Raising
from verlc.upstream.lower.classify import Field


class Checked(NamedTuple):
    stand_in: StandIn
    """Without the data step's hash, as that is not written yet."""
    quirks: list[Field]
    """Where the target's own maths is not quite the recipe's."""
    diagnostics: list[Diagnostic]
    """What `lint` says of the result."""


def check(job: Raising, words: Sequence[str]) -> Checked:
    """Each difference that the dialect has not declared becomes a refusal, or outside the maths an approximation."""
    loaded = load_job(None, words, profile=job.profile.id)
    result, config = import_job(loaded), loaded.only_config()
    # The files that a job names may well be on the cluster alone.
    about_files = at_hand.check(config) if config else []
    errors = [found for found in errors_in(result.diagnostics) if found not in about_files]
    made: Meaning = meaning_of(result.values) if result.values else {}
    replaced = [key for key in recipe_fields() if is_under(key, *job.stand_ins)]
    stand_in = StandIn(
        {key: made.get(key) for key in replaced if key != "data.chat_template"},
        {key: job.get(key) for key in replaced if key != "data.chat_template"},
        {name: digest(text) for name, text in job.files.items()},
    )
    for key in differing(job.meaning, made) if made else ():
        if key not in replaced and not is_under(key, *job.approximations, *job.refusals):
            _settle(job, key, made)
    for found in errors if not job.refusals else ():
        source = next((source for source, keys in job.keys_of.items() if set(keys) & set(found.keys)), found.code)
        job.refusals.setdefault(source, f"{job.profile.id} would stop: {found.message}")
    quirks = [entry for entry in result.fields if entry.verdict.kind == "approximate"]
    return Checked(stand_in, quirks, [found for found in result.diagnostics if found.severity != "info"])


def _settle(job: Raising, key: str, made: Meaning) -> None:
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
    if key not in job.meaning and job.refusals:
        return True
    return any(is_under(choice, section) for choice in job.refusals if choice in choices)
