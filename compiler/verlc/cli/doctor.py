"""`verlc doctor`: what is installed, what that allows, and what to install."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from verlc.cli.options import PATH, Verb, check_out, flag, option, overwrite_flag
from verlc.cli.output import labelled, say, show, show_page, table, wants_json
from verlc.core.files import write_text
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


@click.command("doctor", cls=Verb)
@flag("--qualify", "Check each fast path of the GPU against float32, and time it.")
@option("--out FILE", "The file for the results of --qualify.  [default: qualification.json]", PATH)
@overwrite_flag
def command(qualify: bool, out: Path | None, overwrite: bool) -> None:
    """Show what is installed, what verlc can do with it, and what to install."""
    from verlc_runtime.doctor import inspect_installation

    if qualify:
        _qualify(out or Path("qualification.json"), overwrite)
    elif out or overwrite:
        raise click.UsageError("--out and --overwrite go with --qualify")
    else:
        show_page(found := inspect_installation(), _page(found))


def _qualify(out: Path, overwrite: bool) -> None:
    from verlc_runtime.installation import MODEL_PACKAGES, require

    check_out(out, overwrite)
    require("`doctor --qualify`", *MODEL_PACKAGES)
    from verlc_runtime.learner.qualify import qualify

    record = qualify(_announce)
    write_text(out, json.dumps(jsonable(record), indent=2) + "\n")
    show(record, f"wrote {out}")
    sys.exit(int(not record.passed))


def _announce(check: "PathCheck") -> None:
    seconds = {"sampling": check.sampling_seconds, "learning": check.learning_seconds}
    times = ", ".join(f"{name} {value:.2f} s" for name, value in seconds.items() if value is not None)
    line = f"{'fails ' if check.problem else 'passes'}  {check.path:17}{check.problem or times}"
    say(line.rstrip(), err=wants_json())


def _page(found: "Installation") -> Iterator[str]:
    packages = [(name, version or "not installed") for name, version in found.packages.items()]
    gpus = [(f"gpu {index}", gpu) for index, gpu in enumerate(found.gpus)]
    yield from [*table([("verlc", found.verlc_version), ("python", found.python_version), *packages, *gpus]), ""]
    for name, capability in found.capabilities.items():
        answer = click.style("yes", fg="green") if capability.available else click.style("no ", fg="yellow")
        yield f"{answer}  {LABELS[name]}" + (f": {capability.reason}" if capability.reason else "")
    remedies = dict.fromkeys(capability.help for capability in found.capabilities.values() if capability.help)
    yield from (labelled("help", remedy, "cyan") for remedy in [*remedies, *found.advice])
