"""`verlc export-adapter`: a run's weights, as PEFT or transformers load them."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verlc.cli.output import json_option, print_json
from verlc.cli.text import say

if TYPE_CHECKING:
    from verlc_runtime.handoff.source import SavedRun


def export_options(function: Callable[..., Any]) -> Callable[..., Any]:
    folder = click.Path(path_type=Path)
    for option in (
        click.option("--overwrite", is_flag=True, help="Replace an earlier export."),
        click.option(
            "--base-model", "base", type=folder, metavar="DIR", help="Where the run's base model is, if it has moved."
        ),
        click.option(
            "--dtype",
            type=click.Choice(["bfloat16", "float16", "float32"]),
            help="The type of a merged or fully trained model.  [default: the base model's]",
        ),
        click.option("--merge", is_flag=True, help="Fold LoRA into the base model's weights."),
        click.option("--out", type=folder, required=True, metavar="DIR", help="The folder to write."),
        click.option("--checkpoint", metavar="NAME", help="Such as step-000020.  [default: the newest sound one]"),
        click.option(
            "--run", "folder", type=folder, required=True, metavar="RUN", help="A run, or one of its checkpoints."
        ),
    ):
        function = option(function)
    return function


def open_run(folder: Path, checkpoint: str | None, base: Path | None, out: Path) -> SavedRun:
    from verlc_runtime.handoff.source import SavedRun

    run = SavedRun(folder, checkpoint, base, lambda text: say(f"warning: {text}", err=True))
    run.check_outside(out)
    if (done := run.checkpoint.position.iteration) != (planned := run.manifest.plan.iterations):
        say(f"exporting {run.checkpoint.folder}, saved after iteration {done} of {planned}", err=True)
    return run


@click.command("export-adapter")
@export_options
@click.option("--critic/--no-critic", default=True, show_default=True, help="Put a run's value model in critic/.")
@json_option
def command(
    folder: Path,
    checkpoint: str | None,
    out: Path,
    merge: bool,
    dtype: str | None,
    base: Path | None,
    overwrite: bool,
    critic: bool,
    as_json: bool,
) -> None:
    """Export a run's weights as a PEFT adapter or a Hugging Face model."""
    from verlc.tools.handoff.listing import WEIGHTS, check_target
    from verlc_runtime.handoff.export import export_weights

    check_target(out, WEIGHTS, overwrite)
    result = export_weights(open_run(folder, checkpoint, base, out), out, merge=merge, dtype=dtype, with_critic=critic)
    if as_json:
        print_json(result)
        return
    for warning in result.warnings:
        say(f"warning: {warning}", err=True)
    what = f"a PEFT adapter for {result.base_model.path}" if result.kind == "adapter" else "a Hugging Face model"
    say(f"wrote {what} to {out}" + (f", and the critic to {result.critic}" if result.critic else ""))
