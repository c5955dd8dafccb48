"""`verlc data check`: try a job's data and reward before any model loads."""

from __future__ import annotations

import textwrap
from dataclasses import asdict

import click

from verlc.cli.inspect import figure
from verlc.cli.output import counted, json_option, print_json, printable
from verlc.cli.progress import Lines, output_to_stderr
from verlc.cli.train_flags import TrainCommand, TrainRequest

WIDTH_SHOWN = 300


@click.command("check", cls=TrainCommand)
@click.option(
    "--rows", type=click.IntRange(min=1), default=3, show_default=True, metavar="N", help="How many of each data set."
)
@click.option("--response", "responses", multiple=True, metavar="TEXT", help="Score this, in place of made-up ones.")
@json_option
def command(request: TrainRequest, rows: int, responses: tuple[str, ...], as_json: bool) -> None:
    """Read a few rows as `train` would, and score some responses to them. This runs the reward's code."""
    from verlc_runtime.data.trial import try_rows

    submission = request.submit(dry_run=True)
    with output_to_stderr():
        trial = try_rows(submission.recipe, rows, responses)
    warnings = [*submission.warnings, *trial.warnings]
    if as_json:
        print_json({**asdict(trial), "warnings": warnings})
        return
    for row in trial.rows:
        click.secho(printable(row.origin), bold=True)
        images = [("images", ", ".join(f"{width}x{height}" for width, height in row.images))] if row.images else []
        scores = [(f"score {figure(score)}", repr(response)) for response, score in row.scores.items()]
        for label, text in [("prompt", row.prompt), *images, ("truth", row.ground_truth), *scores]:
            click.echo(f"  {label:14}{printable(textwrap.shorten(text, WIDTH_SHOWN, placeholder=' ...'))}")
    for warning in warnings:
        Lines().warn(warning)
    click.echo(f"{counted(len(trial.rows), 'row')} can be read" + (" and scored" if trial.rows[0].scores else ""))
