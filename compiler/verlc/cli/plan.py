"""`verlc plan`: what a job's batch sizes mean, and whether it fits its GPUs."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verlc.cli.options import JobOptions, job_command
from verlc.cli.output import json_option, print_json, printable
from verlc.cli.render import assumption_json, print_assumptions
from verlc.cli.train_flags import is_upstream_job, read_once
from verlc.core.errors import InputError

if TYPE_CHECKING:
    from verlc.recipe import Recipe
    from verlc.tools.plan.document import Counts, Question
    from verlc.tools.plan.subject import Subject


@job_command("plan")
@click.argument("input", required=False)
@click.option("--gpu", metavar="NAME", help="Say whether the job fits this GPU, such as h100-80g, or 48g for a size.")
@click.option(
    "--gpus", metavar="N", type=click.IntRange(1, 1 << 20), help="Plan for this many GPUs, not the job's own."
)
@click.option("--fit", is_flag=True, help="Search placement for overrides that fit --gpu. What is learned stays.")
@click.option(
    "--model-config",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="The model's config.json, if the model is neither here nor in the Hugging Face cache.",
)
@click.option("--rows", metavar="N", type=click.IntRange(min=1), help="The dataset's size, if it is not at hand.")
@click.option(
    "--mean-tokens",
    metavar="N",
    type=click.IntRange(min=1),
    help="For an upstream job, the mean length of a prompt with its response.  [default: the longest]",
)
@click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="Change a recipe's value.")
@json_option
def command(
    input: str | None,
    gpu: str | None,
    gpus: int | None,
    fit: bool,
    model_config: Path | None,
    rows: int | None,
    mean_tokens: int | None,
    settings: tuple[str, ...],
    as_json: bool,
    options: JobOptions,
) -> None:
    """Show what a job's batch sizes mean, and the memory that it takes.

    INPUT is a verl or EasyR1 script or YAML, or a recipe. Nothing is run or downloaded.
    """
    from verlc.tools.flags.request import Flags
    from verlc.tools.flags.submission import submit
    from verlc.tools.plan.document import Question
    from verlc.tools.plan.gpus import gpu_named
    from verlc.tools.plan.subject import Subject, subject_of

    if fit and gpu is None:
        raise InputError("--fit needs to know the GPU", "name it, as in --gpu h100-80g")
    question = Question(None if gpu is None else gpu_named(gpu), gpus, model_config, fit)
    with read_once(input):
        if input is None or is_upstream_job(input, options):
            if settings:
                raise InputError("--set is for recipes", "put upstream's overrides after `--`")
            job = options.load(input)
            assumptions = job.reading.assumptions
            plan = plan_of(replace(subject_of(job), mean_tokens=mean_tokens), question, rows)
        elif mean_tokens:
            raise InputError(
                "--mean-tokens is for upstream jobs", "leave it out: a recipe's micro-batches go by tokens"
            )
        else:
            submission, assumptions = submit(input, Flags(), settings), []
            plan = submission.secrets.mask_value(plan_of(Subject(submission.recipe), question, rows))
    if as_json:
        print_json({**plan, "assumptions": list(map(assumption_json, assumptions))})
    else:
        print_plan(plan)
        print_assumptions(assumptions)
    sys.exit(int(fit and not plan["fit"]["found"]))


def plan_of(subject: Subject, question: Question, rows: int | None = None) -> dict[str, Any]:
    from verlc.tools.plan.document import make_plan

    return make_plan(subject, question, partial(_count, subject, rows))


def _count(subject: Subject, rows: int | None, recipe: Recipe) -> Counts:
    """The counts are the runtime's own, so that a plan and a run cannot disagree."""
    from verlc.tools.plan.document import Counts
    from verlc_runtime.plan import forecast, plan_run

    if rows is not None:
        if not subject.knows("data.train"):
            # An error names the files, and must not name their stand-in.
            recipe = recipe.model_copy(update={"data": recipe.data.model_copy(update={"train": ["the dataset"]})})
        return Counts(plan_run(recipe, min(rows, recipe.data.max_rows or rows)).model_dump(), False, [])
    if subject.job is None:
        expected = forecast(recipe)
        return Counts(expected.plan.model_dump(), expected.upper_bound, expected.notes)
    # An upstream job's files are for its cluster, so their absence here is no news.
    notes = ["the dataset's size is not known here; `verlc plan --rows N` takes it"]
    try:
        if subject.knows("data.train") and (expected := forecast(recipe)).plan.prompts is not None:
            bound = [f"prompts over {recipe.data.max_prompt_tokens} tokens will be dropped"] * expected.upper_bound
            return Counts(expected.plan.model_dump(), expected.upper_bound, bound)
    except InputError as error:
        notes.insert(0, error.message)
    plan = plan_run(recipe, None)
    return Counts(plan.model_dump(), False, notes if plan.iterations is None else notes[:-1])


def print_plan(plan: Mapping[str, Any]) -> None:
    from verlc.tools.plan.page import page_rows

    rows = page_rows(plan)
    width = max(len(label) for label, _ in rows)
    for label, text in rows:
        heading = click.style(label.ljust(width), bold=not label.startswith(" "))
        click.echo(f"{heading}  {printable(text)}" if text else "")
