"""The page of `verlc train --dry-run`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from verlc.cli.output import print_json
from verlc.cli.text import printable

if TYPE_CHECKING:
    from verlc.tools.flags.training_job import TrainingJob


def show_dry_run(training_job: TrainingJob, as_json: bool) -> None:
    from verlc.cli.plan_page import print_plan
    from verlc.recipe.dump import dump_tree
    from verlc.tools.plan.dry_run import dry_run

    result = dry_run(training_job)
    if as_json:
        print_json(result)
        return
    click.echo(printable(dump_tree(result.recipe)))
    print_plan(result)
    for upstream in result.commands:
        # The notes are comments, so that all the lines can be pasted into a shell.
        comments = [f"# {line}" for note in upstream.notes for line in note.splitlines()]
        click.echo(f"\n{click.style(upstream.profile, bold=True)}")
        click.echo(printable("\n".join(filter(None, [*comments, *upstream.before, upstream.command]))))
