"""`verlc doctor`: what is installed, what that allows, and what to install."""

from __future__ import annotations

import platform
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

import click

from verlc import __version__
from verlc.cli.inspect import print_facts
from verlc.cli.output import json_option, print_json

if TYPE_CHECKING:
    from verlc_runtime.environment import Package

LABELS = {
    "check": "lint, resolve, command, import, validate, inspect, train --dry-run",
    "parquet": "read and write Parquet",
    "train": "train on the CPU",
    "train_cuda": "train on a GPU",
}


@dataclass(frozen=True)
class Capability:
    available: bool
    reason: str | None = None
    help: str | None = None


@click.command("doctor")
@json_option
def command(as_json: bool) -> None:
    """Show what is installed, what that allows, and what to install."""
    from verlc_runtime.environment import TRAIN_EXTRA, find_package

    packages = {name: find_package(name) for name in TRAIN_EXTRA}
    train = _needing([package for name, package in packages.items() if name != "pyarrow"])
    gpus: list[str] = []
    train_cuda = train
    if train.available:
        train, train_cuda, gpus = _try_torch()
    capabilities = {
        "check": Capability(True),
        "parquet": _needing([packages["pyarrow"]]),
        "train": train,
        "train_cuda": train_cuda,
    }
    versions = {"verlc": __version__, "python": platform.python_version()}
    installed = {name: package.version for name, package in packages.items()}
    if as_json:
        verdicts = {name: asdict(capability) for name, capability in capabilities.items()}
        print_json({**versions, "packages": installed, "gpus": gpus, "capabilities": verdicts})
        return
    found = {name: version or "not installed" for name, version in installed.items()}
    print_facts({**versions, **found, **{f"gpu {index}": gpu for index, gpu in enumerate(gpus)}})
    click.echo()
    _print_capabilities(capabilities)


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


def _print_capabilities(capabilities: dict[str, Capability]) -> None:
    for name, capability in capabilities.items():
        verdict = click.style("yes", fg="green") if capability.available else click.style("no ", fg="yellow")
        click.echo(f"{verdict}  {LABELS[name]}" + (f": {capability.reason}" if capability.reason else ""))
    for remedy in dict.fromkeys(capability.help for capability in capabilities.values() if capability.help):
        click.echo(f"{click.style('help', fg='cyan', bold=True)}: {remedy}")
