"""Reading an input that may be a recipe or an upstream job, for `translate` and `diff`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from verlc.cli.options import JobOptions

if TYPE_CHECKING:
    from verlc.lint.job import Job
    from verlc.tools.diff import Side


def read_side(input: str | None, options: JobOptions) -> tuple[Side, Job | None]:
    """For a recipe, which has no job, the words after `--` set its own keys."""
    from verlc.core.source import Source
    from verlc.recipe import load_recipe
    from verlc.tools.diff import side_of_job, side_of_recipe
    from verlc.upstream.inputs import declares_recipe

    is_yaml = input is not None and input.lower().endswith((".yaml", ".yml"))
    if input and is_yaml and declares_recipe(Source.read(input)):
        return side_of_recipe(load_recipe(input, options.words), input), None
    job = options.load(input)
    return side_of_job(job), job
