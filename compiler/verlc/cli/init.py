"""`verlc init`: a starting script for a new job."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from verlc.cli.options import FILE, Verb, check_out, flag, option, overwrite_flag
from verlc.cli.output import say, show_file
from verlc.cli.render import short_text
from verlc.tools.scaffold.parts import ALGORITHMS

_COUNT = click.IntRange(1, 4096)


@click.command("init", cls=Verb)
@option("--profile ID", "The release, or a path to its source.", default="verl")
@option("--algorithm", "The RL algorithm.", click.Choice(list(ALGORITHMS), case_sensitive=False), default="grpo")
@option("--model MODEL", "A Hugging Face folder or hub id.  [default: a small Qwen]")
@option("--gpus-per-node N", "The GPUs on each node.", _COUNT, name="gpus", default=8)
@option("--nodes N", "The number of nodes.", _COUNT, default=1)
@option("--lora-rank N", "Train LoRA adapters of this rank.", _COUNT, name="lora")
@flag("--vision", "Train a vision-language model on prompts with images.")
@option("--logger NAME", "Add a logger, such as wandb. Repeatable.", name="loggers", multiple=True)
@option("--resume auto|never|FOLDER", "Resume from the last checkpoint, never, or from this one.", default="auto")
@option("--dataset DATA", "The training data.", name="train")
@option("--eval-dataset DATA", "The validation data.", name="validation")
@option("--reward FILE[:FUNCTION]", "Your reward function. FUNCTION defaults to compute_score.")
@option("--name NAME", "The experiment's name.")
@option("--out FILE", "Write the script to FILE, not to standard output.", FILE)
@overwrite_flag
def command(profile: str, out: Path | None, overwrite: bool, **options: Any) -> None:
    """Write a launch script for a new verl or EasyR1 job. It has comments, and passes `verlc lint`."""
    from verlc.tools.scaffold.starter import StarterOptions, make_starter

    check_out(out, overwrite)
    result = make_starter(profile, StarterOptions(**options))
    for found in result.diagnostics:
        say(short_text(found), err=True)
    show_file(replace(result, path=str(out) if out else None), result.script, out)
    if out:
        mode = out.stat().st_mode
        out.chmod(mode | (mode & 0o444) >> 2)
        say(f"wrote {out}", err=True)
