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
    from verlc.tools.handoff.listing import WEIGHTS, check_target, replacing_folder, write_listing
    from verlc_runtime.handoff import weights

    check_target(out, WEIGHTS, overwrite)
    run = open_run(folder, checkpoint, base, out)
    model, has_critic = run.recipe.model, critic and run.recipe.active_critic is not None
    is_adapter, warnings = model.lora is not None and not merge, []
    started_from = {name: run.manifest.model.get(name) for name in ("path", "revision", "sha256")}
    with replacing_folder(out) as partial, weights.unpacked(run, partial, has_critic):
        weights.export_policy(run, partial, merge=merge, dtype=dtype)
        if has_critic:
            weights.export_critic(run, partial / weights.CRITIC, merge=merge, dtype=dtype)
        if is_adapter and base:
            started_from["path"] = str(run.base_folder)
            weights.point_at_base(partial, str(started_from["path"]))
        facts = {"kind": "adapter" if is_adapter else "model", "base_model": started_from, "run": run.origin}
        listing = write_listing(partial, WEIGHTS, facts)
    if is_adapter and model.config_overrides:
        warnings.append("an adapter does not hold `model.config_overrides`: load the base with them, or use --merge")
    if as_json:
        print_json(
            {"path": out, "critic": out / weights.CRITIC if has_critic else None, "warnings": warnings, **listing}
        )
        return
    for warning in warnings:
        say(f"warning: {warning}", err=True)
    what = f"a PEFT adapter for {started_from['path']}" if is_adapter else "a Hugging Face model"
    say(f"wrote {what} to {out}" + (f", and the critic to {out / weights.CRITIC}" if has_critic else ""))
