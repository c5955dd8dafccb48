"""`verlc init`: a starting script for a new job."""

from pathlib import Path
from typing import Any

import click

from verlc.cli.output import json_option, print_json
from verlc.cli.render import diagnostic_json
from verlc.cli.text import say

ALGORITHMS = ("grpo", "ppo", "dapo", "reinforce++", "rloo", "remax", "gspo", "cispo", "sapo")
_COUNT = click.IntRange(1, 4096)


@click.command("init")
@click.option(
    "--profile", default="verl", show_default=True, metavar="ID", help="The release, or a path to its source."
)
@click.option(
    "--algorithm",
    type=click.Choice(ALGORITHMS, case_sensitive=False),
    default="grpo",
    show_default=True,
    help="What trains.",
)
@click.option("--model", metavar="MODEL", help="A Hugging Face folder or hub id. A small Qwen if left out.")
@click.option(
    "--gpus-per-node", "gpus", type=_COUNT, default=8, show_default=True, metavar="N", help="The GPUs on each node."
)
@click.option("--nodes", type=_COUNT, default=1, show_default=True, metavar="N", help="The cluster's nodes.")
@click.option("--lora-rank", "lora", type=_COUNT, metavar="N", help="Train adapters of this rank.")
@click.option("--vision", is_flag=True, help="The prompts have images.")
@click.option("--logger", "loggers", multiple=True, metavar="NAME", help="Log here too, such as wandb. Repeatable.")
@click.option("--resume", default="auto", show_default=True, metavar="auto|never|FOLDER", help="Where to start from.")
@click.option("--dataset", "train", metavar="DATA", help="The training data.")
@click.option("--eval-dataset", "validation", metavar="DATA", help="The validation data.")
@click.option("--reward", metavar="FILE[:FUNCTION]", help="Your reward function, `compute_score` unless named.")
@click.option("--name", metavar="NAME", help="The experiment's name.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write the script here, and not to standard output.",
)
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@json_option
def command(
    profile: str, loggers: tuple[str, ...], out: Path | None, overwrite: bool, as_json: bool, **wishes: Any
) -> None:
    """Write a commented starting script that lints clean."""
    from verlc.core.files import refuse_existing, write_text
    from verlc.tools.scaffold.render import HOME
    from verlc.tools.scaffold.starter import Wishes, starter
    from verlc.upstream.profiles import load_profile

    if out and not overwrite:
        refuse_existing([out])
    release = load_profile(profile)
    result = starter(release, Wishes(loggers=tuple(dict.fromkeys(("console", *loggers))), **wishes))
    for found in result.warnings:
        say(str(found), err=True)
    if out:
        write_text(out, result.script)
        mode = out.stat().st_mode
        out.chmod(mode | (mode & 0o444) >> 2)
        say(f"wrote {out}", err=True)
    if as_json:
        diagnostics = [diagnostic_json(found) for found in result.warnings]
        named = {"script": result.script, "module": result.module, "argv": result.argv, "unknowns": {HOME: "${HOME}"}}
        print_json({"profile": release.id, **named, "path": out, "diagnostics": diagnostics})
    elif not out:
        click.echo(result.script, nl=False)
