"""`verlc plan`: what a job's batch sizes mean, and whether it fits its GPUs."""

import sys
from pathlib import Path

import click

from verlc.cli.options import JobOptions, job_command
from verlc.cli.output import json_option, print_json
from verlc.cli.render import print_assumptions
from verlc.cli.train_flags import is_upstream_job, read_once
from verlc.core.errors import InputError
from verlc.tools.plan.gpus import gpu_named


@job_command("plan")
@click.argument("input", required=False)
@click.option(
    "--gpu", metavar="NAME", help="Check that the job fits this GPU: a name such as h100-80g, or a size, 48g."
)
@click.option("--gpus", metavar="N", type=click.IntRange(1, 1 << 20), help="Plan for this many GPUs in total.")
@click.option(
    "--fit", is_flag=True, help="Find overrides that make the job fit --gpu and do not change what it learns."
)
@click.option(
    "--model-config",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="The model's config.json, if the model is not in a local folder or the Hugging Face cache.",
)
@click.option(
    "--rows", metavar="N", type=click.IntRange(min=1), help="The number of training rows, if the data is elsewhere."
)
@click.option(
    "--mean-tokens",
    metavar="N",
    type=click.IntRange(min=1),
    help="For an upstream job, the mean length of a prompt with its response.  [default: the longest]",
)
@click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="Change a value of a recipe. Repeatable.")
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
    """Show a job's batches, steps, loss and GPU memory.

    INPUT is a verl or EasyR1 script or YAML, or a recipe. Nothing is run or downloaded.
    """
    from verlc.cli.plan_page import print_plan
    from verlc.tools.plan.planning import PlanOptions, plan_recipe, plan_upstream_job

    if fit and gpu is None:
        raise InputError("--fit needs to know the GPU", "name it, as in --gpu h100-80g")
    asked = PlanOptions(None if gpu is None else gpu_named(gpu), gpus, model_config, rows, fit)
    with read_once(input):
        if input is None or is_upstream_job(input, options):
            if settings:
                raise InputError("--set is for recipes", "put upstream's overrides after `--`")
            job = options.load(input)
            plan, assumptions = plan_upstream_job(job, mean_tokens, asked), job.analysis.assumptions
        elif mean_tokens:
            raise InputError("--mean-tokens is for upstream jobs", "leave it out: verlc fills micro-batches by tokens")
        else:
            plan, assumptions = plan_recipe(input, settings, asked), []
    if as_json:
        print_json(plan)
    else:
        print_plan(plan)
        print_assumptions(assumptions)
    sys.exit(int(plan.fit is not None and not plan.fit.found))
