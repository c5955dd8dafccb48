"""`verlc data check`: try a job's data and reward before any model loads."""

from __future__ import annotations

import textwrap

import click

from verlc.cli.output import json_option, print_json
from verlc.cli.progress import LogProgress, output_to_stderr
from verlc.cli.text import counted, printable, say
from verlc.cli.train_flags import TrainCommand, TrainRequest
from verlc.core.tables import aligned
from verlc_runtime.runs.formatting import format_number

WIDTH_SHOWN = 300


@click.command("check", cls=TrainCommand)
@click.option(
    "--rows",
    type=click.IntRange(min=1),
    default=3,
    show_default=True,
    metavar="N",
    help="How many rows of each data set to show and score.",
)
@click.option("--response", "responses", multiple=True, metavar="TEXT", help="Score this, in place of made-up ones.")
@json_option
def command(request: TrainRequest, rows: int, responses: tuple[str, ...], as_json: bool) -> None:
    """Read every row as `train` would, and score some responses to the first few. This runs the reward's code."""
    from verlc_runtime.data.check import check_data

    training_job = request.compile_job(dry_run=True)
    with output_to_stderr():
        result = check_data(training_job.recipe, rows, responses, training_job.warnings)
    if as_json:
        print_json(result)
        return
    for row in result.rows:
        click.secho(printable(row.origin), bold=True)
        images = [("images", ", ".join(f"{width}x{height}" for width, height in row.images))] if row.images else []
        scores = [(f"score {format_number(score)}", repr(response)) for response, score in row.scores.items()]
        cells = [("prompt", row.prompt), *images, ("truth", row.ground_truth), *scores]
        table = [(label, textwrap.shorten(text, WIDTH_SHOWN, placeholder=" ...")) for label, text in cells]
        say("\n".join(aligned(table, indent="  ")))
    for warning in result.warnings:
        LogProgress().warn(warning)
    scored = f", and {len(result.rows)} scored" if result.rows[0].scores else ""
    say(f"{counted(result.rows_read, 'row')} read{scored}")
