"""`verlc inspect`: what a run did, against what it planned."""

from __future__ import annotations

import sys
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from verlc.cli.output import json_option, print_json
from verlc.cli.text import printable
from verlc.core.tables import aligned

if TYPE_CHECKING:
    from verlc_runtime.runs.inspection import Inspection
    from verlc_runtime.runs.trajectories import Sample

ROWS_SHOWN = 30


@click.command("inspect")
@click.argument("folder", metavar="RUN", type=click.Path(path_type=Path))
@click.option(
    "--trajectory",
    "wanted",
    metavar="WHICH",
    multiple=True,
    help="Show responses in place of the summary: ITERATION[.GROUP[.SAMPLE]], `best` or `worst`.",
)
@click.option("--verify", is_flag=True, help="Also recompute the checksum of every checkpoint's weights.")
@click.option("--strict", is_flag=True, help="Exit with 1 if anything is diagnosed.")
@json_option
def command(folder: Path, wanted: tuple[str, ...], verify: bool, strict: bool, as_json: bool) -> None:
    """Summarise, check and diagnose a finished or live run."""
    from verlc_runtime.runs.inspection import inspect_run
    from verlc_runtime.runs.reading import RESTORE

    found = inspect_run(folder, by_digest=verify)
    samples = found.samples(wanted)
    if as_json:
        print_json(found.result(samples))
    elif wanted:
        _print_samples(samples)
    else:
        _print_summary(found)
    for message in found.damage:
        click.echo(f"{click.style('error', fg='red', bold=True)}: {printable(message)}", err=True)
    if found.damage:
        click.echo(f"help: {RESTORE}, or replay from a sound checkpoint with `verlc train --resume`", err=True)
    if found.damage or (strict and found.problems):
        sys.exit(1)


def print_facts(facts: Mapping[str, str]) -> None:
    click.echo("\n".join(aligned((click.style(label, bold=True), printable(text)) for label, text in facts.items())))


def _print_summary(found: Inspection) -> None:
    from verlc_runtime.runs import tables

    run = found.run
    print_facts(tables.overview(run))
    for table in [*tables.details(found, ROWS_SHOWN), *([tables.history(run, ROWS_SHOWN)] if run.history else [])]:
        click.echo()
        _print_table(table)
    for what, entries in (
        ("iterations", run.history),
        ("validations", run.validations),
        ("checkpoints", found.checkpoints),
    ):
        if len(entries) > ROWS_SHOWN:
            click.echo(f"{ROWS_SHOWN} of {len(entries)} {what} are shown; --json has them all")
    for problem in found.problems:
        label = click.style(f"warning[{problem.code}]", fg="yellow", bold=True)
        click.echo(f"\n{label}: {printable(problem.message)}\n  help: {printable(problem.help)}")


def _print_samples(samples: Sequence[Sample]) -> None:
    from verlc_runtime.runs.tables import caption

    for number, sample in enumerate(samples):
        trajectory = sample.trajectory
        click.echo("\n" * bool(number) + f"{click.style(sample.name, bold=True)}  {_one_line(caption(sample))}")
        origin = f"prompt ({trajectory.data_file}, row {trajectory.data_row})"
        for label, text in ((origin, trajectory.prompt), ("response", trajectory.response)):
            # The bar keeps a response from passing for the next heading.
            click.echo(f"  {_one_line(label)}\n" + textwrap.indent(printable(text or " "), "  | ", lambda _: True))


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def _print_table(table: Sequence[Sequence[str]]) -> None:
    heading, *lines = aligned([list(map(_one_line, row)) for row in table], right=range(1, len(table[0])))
    click.echo("\n".join([click.style(heading, bold=True), *lines]))
