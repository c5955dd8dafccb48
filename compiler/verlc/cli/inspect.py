"""`verlc inspect`: what a run did, against what it planned."""

import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from verlc.cli.options import PATH, Verb, flag, option
from verlc.cli.output import bold, labelled, printable, say, show_page, table
from verlc.core.tables import aligned
from verlc.core.text import one_line

if TYPE_CHECKING:
    from verlc_runtime.runs.inspection import Inspection
    from verlc_runtime.runs.trajectories import Sample

ROWS_SHOWN = 30


@click.command("inspect", cls=Verb)
@click.argument("folder", metavar="RUN", type=PATH)
@option("--trajectory WHICH", "Show only responses: ITERATION[.GROUP[.SAMPLE]], `best` or `worst`.", multiple=True)
@flag("--verify", "Also recompute the checksum of every checkpoint's weights.")
@flag("--strict", "Exit with 1 if anything is diagnosed.")
def command(folder: Path, trajectory: tuple[str, ...], verify: bool, strict: bool) -> None:
    """Summarise, check and diagnose a finished or live run."""
    from verlc_runtime.runs.inspection import inspect_run
    from verlc_runtime.runs.reading import RESTORE

    found = inspect_run(folder, by_digest=verify)
    samples = found.samples(trajectory)
    show_page(found.result(samples), _samples(samples) if trajectory else _summary(found))
    for message in found.damage:
        click.echo(labelled("error", message, "red"), err=True)
    if found.damage:
        say(f"help: {RESTORE}, or replay from a sound checkpoint with `verlc train --resume`", err=True)
    sys.exit(int(bool(found.damage or (strict and found.problems))))


def _summary(found: "Inspection") -> Iterator[str]:
    from verlc_runtime.runs import tables

    run = found.run
    yield from table(tables.overview(run).items())
    for rows in [*tables.details(found, ROWS_SHOWN), *([tables.history(run, ROWS_SHOWN)] if run.history else [])]:
        heading, *lines = aligned([list(map(one_line, row)) for row in rows], right=range(1, len(rows[0])))
        yield from ["", bold(heading), *lines]
    counts = len(run.history), len(run.validations), len(found.checkpoints)
    for what, count in zip(("iterations", "validations", "checkpoints"), counts, strict=True):
        if count > ROWS_SHOWN:
            yield f"{ROWS_SHOWN} of {count} {what} are shown; --json has them all"
    for problem in found.problems:
        yield "\n" + labelled(f"warning[{problem.code}]", f"{problem.message}\n  help: {problem.help}", "yellow")


def _samples(samples: Sequence["Sample"]) -> Iterator[str]:
    from verlc_runtime.runs.episodes import conversation
    from verlc_runtime.runs.tables import caption

    for number, sample in enumerate(samples):
        trajectory = sample.trajectory
        yield "\n" * bool(number) + f"{bold(sample.name)}  {one_line(caption(sample))}"
        origin = f"prompt ({trajectory.data_file}, row {trajectory.data_row})"
        for label, text in ((origin, trajectory.prompt), *(passage[1:] for passage in conversation(trajectory))):
            # The bar keeps a response from passing for the next heading.
            yield f"  {one_line(label)}\n" + textwrap.indent(printable(text or " "), "  | ", lambda _: True)
