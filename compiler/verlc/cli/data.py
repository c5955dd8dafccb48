"""`verlc data`: make data to train on."""

from pathlib import Path

import click

from verlc.cli import data_check
from verlc.cli.data_convert import convert
from verlc.cli.output import counted, json_option, print_json, printable
from verlc.core.files import refuse_existing
from verlc_runtime.data.samples import REWARD_PROFILES, sample_rows, write_rows

MOST_ROWS = 1_000_000


@click.group("data", commands=[convert])
def command() -> None:
    """Write sample data, convert a data set, or check it against a reward."""


command.add_command(data_check.command)


@command.command("sample")
@click.option(
    "--reward-profile",
    "profile",
    type=click.Choice(list(REWARD_PROFILES)),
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
    write_rows(out, sample_rows(profile, rows))
    reward = REWARD_PROFILES[profile].reward
    if as_json:
        print_json({"path": str(out), "rows": rows, "reward_profile": profile, "reward_function": reward})
    else:
        click.echo(f"wrote {counted(rows, 'row')} to {printable(str(out))}\nscore them with {reward}")
