"""`verlc train`: run a recipe, or say what running it would take."""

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

from verlc.cli.inspect import HEADINGS, figure, print_facts, run_document
from verlc.cli.output import counted, json_option, print_json, printable
from verlc.errors import VerlcError
from verlc.source import Source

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


@click.command("train")
@click.argument("path", metavar="RECIPE")
@click.option("--dry-run", is_flag=True, help="Show the plan. Needs no torch, loads nothing and writes nothing.")
@click.option("--run-id", metavar="ID", help="The run folder's name.  [default: the date and time]")
@click.option("--model", metavar="MODEL", help="A Hugging Face folder or hub id to use in place of the recipe's.")
@click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="Change a value of the recipe.")
@click.option(
    "--runs-dir",
    type=click.Path(path_type=Path),
    default="runs",
    show_default=True,
    metavar="DIR",
    help="Where run folders go.",
)
@json_option
def command(
    path: str,
    dry_run: bool,
    run_id: str | None,
    model: str | None,
    settings: tuple[str, ...],
    runs_dir: Path,
    as_json: bool,
) -> None:
    """Train a recipe, and record the run in runs/ID."""
    from verlc.recipe import load_recipe
    from verlc_runtime.runs.store import choose_folder

    recipe = load_recipe(path, settings if model is None else [*settings, f"model.path={model}"])
    folder = choose_folder(runs_dir, run_id)
    if dry_run:
        _show_plan(recipe, as_json)
    else:
        _train(recipe, Source.read(path).text, folder)
        _show_result(folder, as_json)


def _show_plan(recipe: Recipe, as_json: bool) -> None:
    from verlc_runtime.plan import forecast

    expected = forecast(recipe)
    counts = expected.plan.model_dump()
    if as_json:
        remarks = {"upper_bound": expected.upper_bound, "notes": expected.notes}
        print_json({**counts, **remarks, "recipe": recipe.model_dump()})
        return
    schedule, lora = recipe.schedule, recipe.model.lora
    facts = {
        "model": f"{recipe.model.path}, {f'LoRA rank {lora.rank}' if lora else 'every weight'}",
        "data": ", ".join(recipe.data.train),
        "reward": recipe.reward.function,
        "each iteration": f"{counted(schedule.prompts_per_iteration, 'prompt')} with "
        f"{counted(recipe.sampling.samples_per_prompt, 'sample')} each, "
        f"of up to {counted(recipe.sampling.max_response_tokens, 'token')}",
    }
    for name, count in counts.items():
        bound = "at most " if expected.upper_bound and count else ""
        facts[name.replace("_", " ")] = "unknown" if count is None else f"{bound}{count}"
    print_facts(facts)
    for note in expected.notes:
        click.echo(f"note: {printable(note)}")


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
