"""`verlc doctor`: what is installed, what that allows, and what to install."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from verlc.cli.inspect import print_facts
from verlc.cli.output import json_option, print_json
from verlc.cli.text import printable
from verlc.core.files import refuse_existing, write_text
from verlc.core.results import jsonable

if TYPE_CHECKING:
    from verlc_runtime.doctor import Installation
    from verlc_runtime.qualification import PathCheck

LABELS = {
    "check": "lint, resolve, command, import, validate, inspect, train --dry-run",
    "parquet": "read and write Parquet",
    "train": "train on the CPU",
    "train_cuda": "train on a GPU",
    "datasets": "read hub data sets and images, and score maths",
    "fsdp": "shard over workers: --backend fsdp, serve",
    "vllm": "sample with vLLM, the default on a GPU",
}


@click.command("doctor")
@click.option("--qualify", is_flag=True, help="Check each fast path of the GPU against float32, and time it.")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The file for the results of --qualify.  [default: qualification.json]",
)
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@json_option
def command(qualify: bool, out: Path | None, overwrite: bool, as_json: bool) -> None:
    """Show what is installed, what verlc can do with it, and what to install."""
    from verlc_runtime.doctor import inspect_installation

    if qualify:
        _qualify(out or Path("qualification.json"), overwrite, as_json)
    elif out or overwrite:
        raise click.UsageError("--out and --overwrite go with --qualify")
    else:
        (print_json if as_json else _print_installation)(inspect_installation())


def _qualify(out: Path, overwrite: bool, as_json: bool) -> None:
    from verlc_runtime.installation import MODEL_PACKAGES, require

    if not overwrite:
        refuse_existing([out])
    require("`doctor --qualify`", *MODEL_PACKAGES)
    from verlc_runtime.learner.qualify import qualify

    def announce(check: PathCheck) -> None:
        seconds = {"sampling": check.sampling_seconds, "learning": check.learning_seconds}
        times = ", ".join(f"{name} {value:.2f} s" for name, value in seconds.items() if value is not None)
        line = f"{'fails ' if check.problem else 'passes'}  {check.path:17}{check.problem or times}"
        click.echo(printable(line).rstrip(), err=as_json)

    record = qualify(announce)
    write_text(out, json.dumps(jsonable(record), indent=2) + "\n")
    if as_json:
        print_json(record)
    else:
        click.echo(f"wrote {printable(str(out))}")
    if not record.passed:
        raise click.exceptions.Exit(1)


def _print_installation(found: Installation) -> None:
    packages = {name: version or "not installed" for name, version in found.packages.items()}
    gpus = {f"gpu {index}": gpu for index, gpu in enumerate(found.gpus)}
    print_facts({"verlc": found.verlc_version, "python": found.python_version, **packages, **gpus})
    click.echo()
    for name, capability in found.capabilities.items():
        answer = click.style("yes", fg="green") if capability.available else click.style("no ", fg="yellow")
        click.echo(f"{answer}  {LABELS[name]}" + (f": {capability.reason}" if capability.reason else ""))
    remedies = dict.fromkeys(capability.help for capability in found.capabilities.values() if capability.help)
    for remedy in [*remedies, *found.advice]:
        click.echo(f"{click.style('help', fg='cyan', bold=True)}: {remedy}")
