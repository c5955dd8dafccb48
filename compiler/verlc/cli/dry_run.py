"""The page of `verlc train --dry-run`: the recipe, the plan, and the equal upstream commands."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from verlc.cli.output import print_json, printable
from verlc.cli.plan import plan_of, print_plan

if TYPE_CHECKING:
    from verlc.flags.submission import Submission


def show_dry_run(submission: Submission, as_json: bool) -> None:
    from verlc.plan.document import Question
    from verlc.plan.subject import Subject
    from verlc.recipe.dump import dump_tree

    mask = submission.secrets.mask_value
    recipe, plan = mask(submission.recipe.model_dump()), mask(plan_of(Subject(submission.recipe), Question()))
    if as_json:
        print_json({**plan, "warnings": submission.warnings, "recipe": recipe})
        return
    click.echo(printable(dump_tree(recipe)))
    print_plan(plan)
