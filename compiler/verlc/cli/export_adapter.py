"""`verlc export-adapter`: a run's weights, as PEFT or transformers load them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from verlc.cli.output import json_option, print_json
from verlc.cli.text import say


def export_options(function: Callable[..., Any]) -> Callable[..., Any]:
    folder = click.Path(path_type=Path)
    for option in (
        click.option("--overwrite", is_flag=True, help="Replace an earlier export."),
        click.option(
            "--base-model", "base", type=folder, metavar="DIR", help="Where the run's base model is, if it has moved."
        ),
        click.option("--merge", is_flag=True, help="Fold LoRA into the base model's weights."),
        click.option("--out", type=folder, required=True, metavar="DIR", help="The folder to write."),
        click.option("--run", "folder", type=folder, required=True, metavar="RUN", help="A finished run."),
    ):
        function = option(function)
    return function


@click.command("export-adapter")
@export_options
@click.option("--critic/--no-critic", default=True, show_default=True, help="Put a run's value model in critic/.")
@json_option
def command(
    folder: Path, out: Path, merge: bool, base: Path | None, overwrite: bool, critic: bool, as_json: bool
) -> None:
    """Export a run's weights as a PEFT adapter or a Hugging Face model."""
    from verlc.handoff.listing import WEIGHTS, check_target, replacing_folder, write_listing
    from verlc_runtime.handoff import weights
    from verlc_runtime.handoff.source import FinishedRun

    check_target(out, WEIGHTS, overwrite)
    run = FinishedRun(folder, base)
    run.check_outside(out)
    model, has_critic = run.recipe.model, critic and run.recipe.active_critic is not None
    is_adapter, warnings = model.lora is not None and not merge, []
    started_from = {name: run.manifest.model.get(name) for name in ("path", "revision", "sha256")}
    with replacing_folder(out) as partial:
        weights.export_policy(run, partial, merge=merge)
        if has_critic:
            weights.export_critic(run, partial / weights.CRITIC, merge=merge)
        if is_adapter and base:
            started_from["path"] = str(run.base_folder())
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
