"""The page of `verlc train --dry-run`: the recipe, the plan, and the equal upstream commands."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from verlc.cli.inspect import print_facts
from verlc.cli.output import print_json, printable

if TYPE_CHECKING:
    from verlc.flags.submission import Submission


def show_dry_run(submission: Submission, as_json: bool) -> None:
    from verlc.recipe.dump import dump_tree
    from verlc_runtime.plan import forecast

    expected = forecast(submission.recipe)
    counts, recipe = expected.plan.model_dump(), submission.secrets.mask_value(submission.recipe.model_dump())
    if as_json:
        remarks = {"upper_bound": expected.upper_bound, "notes": expected.notes, "warnings": submission.warnings}
        print_json({**counts, **remarks, "recipe": recipe})
        return
    click.echo(printable(dump_tree(recipe)))
    bound = "at most " if expected.upper_bound else ""
    print_facts(
        {name: "unknown" if count is None else f"{bound * bool(count)}{count}" for name, count in counts.items()}
    )
    for note in expected.notes:
        click.echo(f"note: {printable(note)}")
