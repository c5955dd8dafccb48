"""`verlc data`: make data to train on."""

from pathlib import Path

import click

from verlc.cli import data_check
from verlc.cli.data_convert import convert
from verlc.cli.output import json_option, print_json
from verlc.cli.text import counted, say
from verlc.core.files import refuse_existing
from verlc_runtime.data.synthetic import TASKS, write_sample

MOST_ROWS = 1_000_000


@click.group("data", commands=[convert, data_check.command])
def command() -> None:
    """Write sample data, convert a data set, or check it against a reward."""


@command.command("sample")
@click.option(
    "--reward-profile",
    "profile",
    type=click.Choice(list(TASKS)),
    default="target-length",
    show_default=True,
    help="The task, which decides the reward function.",
)
@click.option(
    "--rows", type=click.IntRange(1, MOST_ROWS), default=64, show_default=True, metavar="N", help="How many prompts."
)
@click.option(
    "--out", type=click.Path(path_type=Path), required=True, metavar="FILE", help="A .parquet or .jsonl file."
)
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@json_option
def sample(profile: str, rows: int, out: Path, overwrite: bool, as_json: bool) -> None:
    """Write prompts in verl's layout, the same ones every time."""
    if not overwrite:
        refuse_existing([out])
    result = write_sample(out, profile, rows)
    if as_json:
        print_json(result)
    else:
        say(f"wrote {counted(result.rows, 'row')} to {result.path}\nscore them with {result.reward_function}")
