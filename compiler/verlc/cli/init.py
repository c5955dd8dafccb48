"""`verlc init`: a starting script for a new job."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from verlc.cli.output import json_option, print_json
from verlc.cli.text import say
from verlc.core.files import refuse_existing, write_text
from verlc.tools.scaffold.parts import ALGORITHMS

_COUNT = click.IntRange(1, 4096)


@click.command("init")
@click.option(
    "--profile", default="verl", show_default=True, metavar="ID", help="The release, or a path to its source."
)
@click.option(
    "--algorithm",
    type=click.Choice(list(ALGORITHMS), case_sensitive=False),
    default="grpo",
    show_default=True,
    help="The RL algorithm.",
)
@click.option("--model", metavar="MODEL", help="A Hugging Face folder or hub id.  [default: a small Qwen]")
@click.option(
    "--gpus-per-node", "gpus", type=_COUNT, default=8, show_default=True, metavar="N", help="The GPUs on each node."
)
@click.option("--nodes", type=_COUNT, default=1, show_default=True, metavar="N", help="The number of nodes.")
@click.option("--lora-rank", "lora", type=_COUNT, metavar="N", help="Train LoRA adapters of this rank.")
@click.option("--vision", is_flag=True, help="Train a vision-language model on prompts with images.")
@click.option("--logger", "loggers", multiple=True, metavar="NAME", help="Add a logger, such as wandb. Repeatable.")
@click.option(
    "--resume",
    default="auto",
    show_default=True,
    metavar="auto|never|FOLDER",
    help="Resume from the last checkpoint, never, or from this checkpoint.",
)
@click.option("--dataset", "train", metavar="DATA", help="The training data.")
@click.option("--eval-dataset", "validation", metavar="DATA", help="The validation data.")
@click.option("--reward", metavar="FILE[:FUNCTION]", help="Your reward function. FUNCTION defaults to compute_score.")
@click.option("--name", metavar="NAME", help="The experiment's name.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write the script to FILE, not to standard output.",
)
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@json_option
def command(profile: str, out: Path | None, overwrite: bool, as_json: bool, **options: Any) -> None:
    """Write a launch script for a new verl or EasyR1 job. It has comments, and passes `verlc lint`."""
    from verlc.tools.scaffold.starter import StarterOptions, make_starter

    if out and not overwrite:
        refuse_existing([out])
    result = make_starter(profile, StarterOptions(**options))
    for found in result.diagnostics:
        say(
            f"{found.severity}[{found.code}]: {found.message}" + (f" (help: {found.help})" if found.help else ""),
            err=True,
        )
    if out:
        write_text(out, result.script)
        mode = out.stat().st_mode
        out.chmod(mode | (mode & 0o444) >> 2)
        say(f"wrote {out}", err=True)
    if as_json:
        print_json(replace(result, path=str(out) if out else None))
    elif not out:
        click.echo(result.script, nl=False)
