"""`verlc train`: run a job, or say what running it would take."""

from __future__ import annotations

import atexit
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click

from verlc.cli.dry_run import show_dry_run
from verlc.cli.inspect import HEADINGS, figure, print_facts, run_document
from verlc.cli.output import counted, json_option, print_json, printable
from verlc.cli.train_flags import TrainCommand, TrainRequest
from verlc.errors import VerlcError

if TYPE_CHECKING:
    from verlc.recipe import Recipe
    from verlc_runtime.runs.summary import IterationSummary


class RunInterruptedError(VerlcError):
    def __init__(self, cause: signal.Signals, folder: Path) -> None:
        if folder.exists():
            super().__init__(f"interrupted by {cause.name}", f"`verlc inspect {folder}` shows how far it got")
        else:
            super().__init__(f"interrupted by {cause.name} before training began; nothing was written")
        self.exit_status = 128 + cause


@click.command("train", cls=TrainCommand)
@click.option(
    "--dry-run",
    is_flag=True,
    help="Show the recipe, the plan and the equal upstream commands. Needs no torch, and writes nothing.",
)
@click.option("--run-id", metavar="ID", help="The run folder's name.  [default: the date and time]")
@click.option(
    "--runs-dir",
    type=click.Path(path_type=Path),
    default="runs",
    show_default=True,
    metavar="DIR",
    help="Where run folders go.",
)
@json_option
def command(request: TrainRequest, dry_run: bool, run_id: str | None, runs_dir: Path, as_json: bool) -> None:
    """Train from a recipe, an upstream job or flags, and record the run in runs/ID.

    INPUT is a recipe, or a verl or EasyR1 script or YAML. Flags override it, or with --model are the whole job.
    """
    from verlc_runtime.runs.store import choose_folder

    submission = request.submit(dry_run=dry_run)
    folder = choose_folder(runs_dir, run_id)
    for warning in submission.warnings:
        _Lines().warn(warning)
    if dry_run:
        show_dry_run(submission, as_json)
    else:
        _train(submission.recipe, submission.submitted, folder)
        _show_result(folder, as_json)


def _train(recipe: Recipe, submitted: str, folder: Path) -> None:
    from verlc_runtime.environment import require
    from verlc_runtime.failures import explained
    from verlc_runtime.interrupts import Interrupt, stopping_on_signals

    # pyarrow is asked for only once a Parquet file turns up.
    require("training", "torch", "transformers", "peft", "safetensors", "rich")
    # torch's threads spin while they wait, which stalls them all as soon as another program takes a core.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    try:
        with stopping_on_signals(), _output_to_stderr(), ExitStack() as stack:
            progress = _Bar(stack) if sys.stderr.isatty() else _Lines()
            progress.activity("loading torch")
            with explained("the training packages do not load", "see `verlc doctor`"):
                from verlc_runtime.training import train

            train(recipe, submitted, folder, progress)
    except KeyboardInterrupt as error:
        raise RunInterruptedError(error.cause if isinstance(error, Interrupt) else signal.SIGINT, folder) from None


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Standard output is the result's alone, whether a reward prints from Python, from C, in a child or at exit."""
    import ctypes

    stdout, descriptor = sys.stdout, os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        stdout.flush()
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(descriptor, 1)
        os.close(descriptor)
        # Exit handlers run last to first, so this one precedes the reward's.
        atexit.register(os.dup2, 2, 1)


def _show_result(folder: Path, as_json: bool) -> None:
    from verlc_runtime.runs.summary import summarise_run

    run = summarise_run(folder)
    if as_json:
        print_json(run_document(run))
        return
    work = f"{counted(run.trajectories, 'trajectory', 'trajectories')}, {counted(run.actor_updates, 'actor update')}"
    skipped = f", {run.skipped_updates} skipped" if run.skipped_updates else ""
    print_facts({"completed": work + skipped, "weights": str(run.weights), "next": f"verlc inspect {folder}"})


class _Lines:
    """Progress for a log file: one plain line per iteration."""

    _iterations = 0

    def activity(self, text: str) -> None:
        """Too fleeting for a log."""

    def note(self, text: str) -> None:
        print(printable(text), file=sys.stderr, flush=True)

    def warn(self, text: str) -> None:
        self.note(f"warning: {text}")

    def begin(self, iterations: int) -> None:
        self._iterations = iterations

    def advance(self, summary: IterationSummary) -> None:
        values = {heading: getattr(summary, name) for name, heading in HEADINGS.items()}
        figures = "  ".join(f"{heading} {figure(value)}" for heading, value in values.items() if value is not None)
        self.note(f"iteration {summary.iteration}/{self._iterations}  {figures}")


class _Bar(_Lines):
    """Progress for a terminal: the same lines, above a live bar."""

    def __init__(self, stack: ExitStack) -> None:
        from rich import progress
        from rich.console import Console

        columns = (
            progress.SpinnerColumn(),
            progress.BarColumn(24),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}", markup=False),
        )
        console = Console(file=sys.stderr, soft_wrap=True)
        # Iterations can take many minutes, so the estimate must look back further than rich's half minute.
        bar = progress.Progress(*columns, console=console, transient=True, speed_estimate_period=24 * 3600)
        self._bar = stack.enter_context(bar)
        self._task = bar.add_task("", total=None)

    def activity(self, text: str) -> None:
        self._bar.update(self._task, description=printable(text))

    def begin(self, iterations: int) -> None:
        super().begin(iterations)
        self._bar.reset(self._task, total=iterations)

    def advance(self, summary: IterationSummary) -> None:
        super().advance(summary)
        self._bar.advance(self._task)
