"""`verlc doctor`: what is installed, what that allows, and what to install."""

from __future__ import annotations

import json
import platform
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from verlc import __version__
from verlc.cli.inspect import print_facts
from verlc.cli.output import json_option, jsonable, print_json, printable
from verlc.core.files import refuse_existing, write_text

if TYPE_CHECKING:
    from verlc_runtime.environment import Package
    from verlc_runtime.learner.fast_paths import Verdict

LABELS = {
    "check": "lint, resolve, command, import, validate, inspect, train --dry-run",
    "parquet": "read and write Parquet",
    "train": "train on the CPU",
    "train_cuda": "train on a GPU",
    "datasets": "read hub data sets and images, and score maths",
    "fsdp": "shard over workers: --backend fsdp, serve",
    "vllm": "sample with vLLM, the default on a GPU",
}
QUALIFY = "check the GPU's fast paths with `verlc doctor --qualify`"
USE_VLLM = "on a GPU, vLLM samples much faster than the built-in decoder, and is used once it is installed"


@dataclass(frozen=True)
class Capability:
    available: bool
    reason: str | None = None
    help: str | None = None


@click.command("doctor")
@click.option("--qualify", is_flag=True, help="Check the GPU's fast paths against float32, and time them.")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Where --qualify writes its record.  [default: qualification.json]",
)
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@json_option
def command(qualify: bool, out: Path | None, overwrite: bool, as_json: bool) -> None:
    """Show what is installed, what that allows, and what to install."""
    from verlc_runtime.environment import OPTIONAL, TRAIN_EXTRA, find_package

    if qualify:
        _qualify(out or Path("qualification.json"), overwrite, as_json)
        return
    if out or overwrite:
        raise click.UsageError("--out and --overwrite go with --qualify")
    packages = {name: find_package(name) for name in [*TRAIN_EXTRA, *OPTIONAL]}
    train = _needing([packages[name] for name in ("torch", "transformers", "peft", "safetensors", "rich")])
    gpus: list[str] = []
    train_cuda = train
    if train.available:
        train, train_cuda, gpus = _try_torch()
    capabilities = {
        "check": Capability(True),
        "parquet": _needing([packages["pyarrow"]]),
        "train": train,
        "train_cuda": train_cuda,
        "datasets": _needing(
            [packages[name] for name in ("datasets", "pillow", "math-verify", "mathruler", "pylatexenc")]
        ),
        "fsdp": _needing([packages["torch"], packages["ray"]]),
        "vllm": _needing([packages["torch"], packages["vllm"]]),
    }
    advice = [USE_VLLM] * (not capabilities["vllm"].available) + [QUALIFY] if gpus else []
    versions = {"verlc": __version__, "python": platform.python_version()}
    installed = {name: package.version for name, package in packages.items()}
    if as_json:
        verdicts = {name: asdict(capability) for name, capability in capabilities.items()}
        named = {f"{name}_version": version for name, version in versions.items()}
        print_json({**named, "packages": installed, "gpus": gpus, "capabilities": verdicts, "advice": advice})
        return
    found = {name: version or "not installed" for name, version in installed.items()}
    print_facts({**versions, **found, **{f"gpu {index}": gpu for index, gpu in enumerate(gpus)}})
    click.echo()
    _print_capabilities(capabilities, advice)


def _qualify(out: Path, overwrite: bool, as_json: bool) -> None:
    from verlc_runtime.environment import require

    if not overwrite:
        refuse_existing([out])
    require("`doctor --qualify`", "torch", "transformers", "peft")
    from verlc_runtime.learner.qualify import qualify

    def announce(verdict: Verdict) -> None:
        seconds = {"sampling": verdict.sampling_seconds, "learning": verdict.learning_seconds}
        figures = ", ".join(f"{name} {value:.2f} s" for name, value in seconds.items() if value is not None)
        line = f"{'fails ' if verdict.problem else 'passes'}  {verdict.path:17}{verdict.problem or figures}"
        click.echo(printable(line).rstrip(), err=as_json)

    record = jsonable(qualify(announce))
    write_text(out, json.dumps(record, indent=2) + "\n")
    if as_json:
        print_json(record)
    else:
        click.echo(f"wrote {printable(str(out))}")
    if not record["passed"]:
        raise click.exceptions.Exit(1)


def _needing(packages: list[Package]) -> Capability:
    lacking = [f"{p.name} {p.minimum} or newer" if p.version else p.name for p in packages if not p.usable]
    return Capability(False, f"needs {', '.join(lacking)}", packages[-1].remedy) if lacking else Capability(True)


def _try_torch() -> tuple[Capability, Capability, list[str]]:
    """Training on the CPU and on a GPU, and the GPUs. Only importing shows that the packages fit together."""
    from verlc_runtime.failures import cause

    try:
        import verlc_runtime.training  # noqa: F401
        from verlc_runtime.devices import built_with_cuda, describe_gpus

        gpus = describe_gpus()
    except Exception as error:
        broken = Capability(False, f"the packages do not load: {cause(error)}", "reinstall the `train` extra")
        return broken, broken, []
    if gpus:
        return Capability(True), Capability(True), gpus
    if built_with_cuda():
        no_gpu = Capability(False, "torch finds no GPU", "check the driver and CUDA_VISIBLE_DEVICES")
    else:
        no_gpu = Capability(False, "this torch is built without CUDA", "for a GPU, install a CUDA build of torch")
    return Capability(True), no_gpu, []


def _print_capabilities(capabilities: dict[str, Capability], advice: list[str]) -> None:
    for name, capability in capabilities.items():
        verdict = click.style("yes", fg="green") if capability.available else click.style("no ", fg="yellow")
        click.echo(f"{verdict}  {LABELS[name]}" + (f": {capability.reason}" if capability.reason else ""))
    for remedy in [*dict.fromkeys(each.help for each in capabilities.values() if each.help), *advice]:
        click.echo(f"{click.style('help', fg='cyan', bold=True)}: {remedy}")
