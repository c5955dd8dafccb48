"""`verlc inspect`: what a run did, against what it planned."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verlc.cli.output import json_option, print_json, printable

if TYPE_CHECKING:
    from verlc_runtime.runs.summary import IterationSummary, RunSummary

HEADINGS = {
    "reward": "reward",
    "loss": "loss",
    "kl": "kl",
    "entropy": "entropy",
    "response_length": "length",
    "seconds": "seconds",
}
COUNTS = ("iterations", "trajectories", "actor_updates", "critic_updates")
ROWS_SHOWN = 30


@click.command("inspect")
@click.argument("folder", metavar="RUN", type=click.Path(path_type=Path))
@json_option
def command(folder: Path, as_json: bool) -> None:
    """Summarise a finished or live run from its folder."""
    from verlc_runtime.runs.summary import summarise_run

    if not folder.exists() and ("runs" / folder).is_dir():
        folder = "runs" / folder
    run = summarise_run(folder)
    if as_json:
        print_json(run_document(run))
        return
    print_facts(_facts(run))
    click.echo()
    counts = [[name.replace("_", " "), str(getattr(run.planned, name)), str(getattr(run, name))] for name in COUNTS]
    skipped = [["skipped updates", "0", str(run.skipped_updates)]] if run.skipped_updates else []
    _print_table([["", "planned", "actual"], *counts, *skipped])
    if run.history:
        click.echo()
        _print_history(run.history)


def run_document(run: RunSummary) -> dict[str, Any]:
    return {**asdict(run), "planned": run.planned.model_dump()}


def figure(value: float | None) -> str:
    """Four digits, with rounding noise shown as the zero that it is."""
    if value is None:
        return "-"
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e8 else f"{round(value, 7) or 0:.4g}"


def print_facts(facts: Mapping[str, str]) -> None:
    width = max(map(len, facts))
    for label, text in facts.items():
        click.echo(f"{click.style(label.ljust(width), bold=True)}  {printable(text)}")


def _facts(run: RunSummary) -> dict[str, str]:
    facts = {
        "run": run.run_id,
        "status": run.status,
        "cause": run.failure,
        "model": run.model,
        "started": run.started_at,
        "last event": run.last_event_at,
        "weights": run.weights or ("not saved yet" if run.status == "running" else "none"),
    }
    return {label: text for label, text in facts.items() if text}


def _print_history(history: Sequence[IterationSummary]) -> None:
    last = len(history) - 1
    shown = [history[index] for index in sorted({row * last // (ROWS_SHOWN - 1) for row in range(ROWS_SHOWN)})]
    rows = [[str(entry.iteration), *(figure(getattr(entry, name)) for name in HEADINGS)] for entry in shown]
    _print_table([["iteration", *HEADINGS.values()], *rows])
    if len(shown) < len(history):
        click.echo(f"{len(shown)} of {len(history)} iterations are shown; --json has them all")


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    for number, (label, *cells) in enumerate(rows):
        line = "  ".join([label.ljust(first), *map(str.rjust, cells, others)])
        click.secho(line, bold=number == 0)
