"""`verlc train`: run a job, or say what running it would take."""

from __future__ import annotations

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from verlc.cli.masked_output import output_to_stderr
from verlc.cli.options import COUNT, PATH, flag, option
from verlc.cli.output import bold, printable, say, show_page, table
from verlc.cli.progress import LogProgress, TerminalProgress
from verlc.cli.train_flags import TrainRequest, TrainVerb
from verlc.core.errors import InputError, VerlcError
from verlc.core.text import counted

if TYPE_CHECKING:
    from verlc.recipe.model import Recipe
    from verlc.tools.flags.training_job import TrainingJob
    from verlc_runtime.progress import Progress

_ENGINES = click.Choice(["embedded", "vllm"])


class RunInterruptedError(VerlcError):
    def __init__(self, cause: signal.Signals, folder: Path) -> None:
        if folder.exists():
            super().__init__(f"interrupted by {cause.name}", f"`verlc train --resume {folder}` goes on from there")
        else:
            super().__init__(f"interrupted by {cause.name} before training began; nothing was written")
        self.exit_status = 128 + cause


@click.command("train", cls=TrainVerb)
@flag("--dry-run", "Do not train. Show the recipe, the work and the equivalent upstream commands. Needs no torch.")
@option("--run-id NAME", "The run folder's name.  [default: the date and time]")
@option("--runs-dir DIR", "The folder that holds the run folders.", PATH, default="runs")
@option("--resume RUN", "Continue this run from its newest valid checkpoint.", PATH)
@option("--resume-from CHECKPOINT", "Continue from this checkpoint. What came later moves to recovery-tails/.", PATH)
@option("--workers N", "Train with FSDP in N processes, one for each GPU.", COUNT)
@option("--engine", "The engine that samples responses.  [default: vllm on a GPU, if installed]", _ENGINES)
@option("--address HOST:PORT", "Train on this Ray cluster, not on a private one or on that of `verlc serve`.")
def command(
    request: TrainRequest,
    dry_run: bool,
    run_id: str | None,
    runs_dir: Path,
    resume: Path | None,
    resume_from: Path | None,
    workers: int | None,
    engine: str | None,
    address: str | None,
) -> None:
    """Train from a recipe, an upstream job or flags, and record the run in runs/ID.

    INPUT is a recipe, or a verl or EasyR1 script or YAML. Flags override its settings. Without INPUT,
    --model and the other flags describe the whole job. A resumed run needs no INPUT.
    """
    from verlc_runtime.cluster.client import check_server
    from verlc_runtime.runs.reading import read_manifest
    from verlc_runtime.runs.store import choose_folder

    resumed = _resumed_run(resume, resume_from, run_id, runs_dir)
    if resumed:
        begun = read_manifest(resumed)
        request = replace(request, finds_validation=not begun.has_legacy_data and bool(begun.recipe.get("validation")))
    if resumed and request.input is None and request.flags.model is None:
        latest = resumed / "config.resumed.yaml"
        request = replace(request, input=str(latest if latest.exists() else resumed / "config.validated.yaml"))
    training_job, address = _placed(request, {"workers": workers, "engine": engine}, address, dry_run)
    recipe, folder = training_job.recipe, resumed or choose_folder(runs_dir, run_id)
    for warning in training_job.warnings:
        say(f"warning: {warning}", err=True)
    if dry_run:
        if address:
            check_server(address, recipe)
        _show_dry_run(training_job)
        return
    with _training(recipe, folder) as progress:
        from verlc_runtime import training
        from verlc_runtime.data.hub import with_hub_validation

        if request.finds_validation:
            recipe = with_hub_validation(recipe)
        if resumed:
            training.resume(recipe, folder, resume_from, progress, address)
        else:
            training.train(recipe, training_job.submitted, folder, progress, address)
    _show_result(folder)


def _placed(
    request: TrainRequest, placement: dict[str, int | str | None], address: str | None, dry_run: bool
) -> tuple[TrainingJob, str | None]:
    """Workers, an address or a server with the job's model each mean `fsdp`, unless the user chose otherwise."""
    from verlc_runtime.cluster.client import is_served, reach_server

    on_ray = ["placement.backend=fsdp"]
    settings = [f"placement.{name}={value}" for name, value in placement.items() if value]
    if request.flags.backend is None and (address or placement["workers"]):
        settings = on_ray + settings
    training_job = request.compile_job(settings, dry_run=dry_run)
    recipe = training_job.recipe
    has_backend = training_job.upstream or "backend" in recipe.placement.model_fields_set
    if not has_backend and is_served(recipe.model.path):
        training_job = request.compile_job(on_ray + settings, dry_run=dry_run)
    if training_job.recipe.placement.backend == "fsdp":
        return training_job, reach_server(address)
    if address:
        raise InputError("--address names a Ray cluster, which only the fsdp backend uses", "leave out --backend")
    return training_job, None


def _resumed_run(run: Path | None, checkpoint: Path | None, run_id: str | None, runs_dir: Path) -> Path | None:
    from verlc_runtime.runs.reading import find_run, read_manifest
    from verlc_runtime.runs.resuming import run_of

    folders = [*([find_run(run, runs_dir)] if run else []), *([run_of(checkpoint)] if checkpoint else [])]
    if not folders:
        return None
    read_manifest(folders[0])
    if folders[0].resolve() != folders[-1].resolve() or run_id not in (None, folders[0].resolve().name):
        raise InputError("--resume, --resume-from and --run-id name different runs", "give only one of them")
    return folders[0]


@contextmanager
def _training(recipe: Recipe, folder: Path) -> Iterator[Progress]:
    from verlc_runtime.failures import explained
    from verlc_runtime.installation import TRAINING_PACKAGES, limit_spinning, require
    from verlc_runtime.interrupts import Interrupt, stopping_on_signals

    require("training", *TRAINING_PACKAGES)
    limit_spinning(starts_workers=recipe.placement.backend == "fsdp" or recipe.placement.engine == "vllm")
    try:
        with output_to_stderr(), stopping_on_signals(), ExitStack() as stack:
            on_console = "console" in recipe.logging.to
            progress = TerminalProgress(on_console, stack) if sys.stderr.isatty() else LogProgress(on_console)
            progress.activity("loading torch")
            with explained("the training packages do not load", "see `verlc doctor`"):
                import verlc_runtime.training  # noqa: F401
            yield progress
    except KeyboardInterrupt as error:
        raise RunInterruptedError(error.cause if isinstance(error, Interrupt) else signal.SIGINT, folder) from None


def _show_result(folder: Path) -> None:
    from verlc_runtime.runs.summary import summarise_run

    run = summarise_run(folder)
    work = f"{counted(run.trajectories, 'trajectory', 'trajectories')}, {counted(run.actor_updates, 'actor update')}"
    work += f", {counted(run.critic_updates, 'critic update')}" if run.critic_updates else ""
    skipped = f", {run.skipped_updates} skipped" if run.skipped_updates else ""
    facts = {"completed": work + skipped, "weights": run.weights or "none", "next": f"verlc inspect {folder}"}
    show_page(run, table(facts.items()))


def _show_dry_run(training_job: TrainingJob) -> None:
    from verlc.cli.plan_page import plan_page
    from verlc.recipe.dump import dump_tree
    from verlc.tools.plan.dry_run import dry_run

    result = dry_run(training_job)
    page = [printable(dump_tree(result.recipe)), *plan_page(result)]
    for upstream in result.commands:
        # The notes are comments, so that all the lines can be pasted into a shell.
        comments = [f"# {line}" for note in upstream.notes for line in note.splitlines()]
        lines = filter(None, [*comments, *upstream.before, upstream.command])
        page += ["", bold(upstream.profile), *map(printable, lines)]
    show_page(result, page)
