"""`verlc serve`: workers that stay up between jobs."""

from __future__ import annotations

import os
from collections import deque
from typing import TYPE_CHECKING, Any

import click

from verlc.cli.inspect import print_facts
from verlc.cli.output import json_option, print_json, printable
from verlc.core.errors import InputError, VerlcError

if TYPE_CHECKING:
    from verlc.recipe import Recipe


@click.group("serve")
def command() -> None:
    """Keep workers and a model warm, so that the next job starts in seconds."""


@command.command("start")
@click.option("--base-model", required=True, metavar="MODEL", help="A Hugging Face folder or hub id.")
@click.option("--backend", default="fsdp", show_default=True, metavar="NAME", help="Only `fsdp` has workers to keep.")
@click.option("--gpus", type=click.IntRange(min=1), metavar="N", help="So many workers, each on a GPU.")
@click.option("--workers", type=click.IntRange(min=1), metavar="N", help="So many, on GPUs if there are any.")
@click.option("--address", metavar="HOST:PORT", help="A Ray cluster to live on, in place of a Ray of its own.")
@click.option("--host", default="127.0.0.1", show_default=True, metavar="IP", help="Where its own Ray listens.")
@click.option("--no-token", is_flag=True, help="Let anyone in who can reach that address.")
@click.option("--trust-remote-code", is_flag=True, help="Run the code that comes with the model.")
@json_option
def start(
    base_model: str,
    backend: str,
    gpus: int | None,
    workers: int | None,
    address: str | None,
    host: str,
    no_token: bool,
    trust_remote_code: bool,
    as_json: bool,
) -> None:
    """Start the server, and wait until it is ready."""
    from verlc_runtime.cluster.state import ServerState, StateFolder
    from verlc_runtime.environment import require

    if backend != "fsdp":
        remedy = "use --backend fsdp; `local` trains without a server, and `verlc command` launches verl's Megatron"
        raise VerlcError(f"the backend `{backend}` has no server", remedy)
    if gpus and workers:
        raise InputError("--gpus and --workers both count the workers", "give one of them")
    require("`verlc serve`", "torch", "transformers", "peft", "ray")
    state = ServerState(
        model=_place(base_model),
        trust_remote_code=trust_remote_code,
        workers=gpus or workers or 1,
        device="cuda" if gpus else "auto",
        host=host,
        cluster=address,
        has_token=not no_token,
    )
    state = StateFolder().start(state)
    _show({"status": "ready", **state.model_dump(include={"model", "workers", "device", "address", "pid"})}, as_json)


@command.command("status")
@click.option("--address", metavar="HOST:PORT", help="Ask a server that this machine does not manage.")
@json_option
def status(address: str | None, as_json: bool) -> None:
    """Say whether a server is ready or busy, and what it can train. The exit status is 1 if there is none."""
    from verlc_runtime.cluster.state import StateFolder

    folder = StateFolder()
    state = None if address else folder.read()
    if address or folder.ready():
        document = _ask(reach_server(address))
    elif state is None:
        document = {"status": "stopped"}
    elif folder.is_alive():
        document = {"status": "starting"}
    else:
        document = {"status": "stale", "help": "it died: see `verlc serve logs`, then `verlc serve start` another"}
    _show({**document, "pid": state.pid} if state else document, as_json)
    if document["status"] in ("stopped", "stale"):
        raise click.exceptions.Exit(1)


@command.command("logs")
@click.option(
    "--lines", type=click.IntRange(min=1), default=100, show_default=True, metavar="N", help="How many, from the end."
)
@json_option
def logs(lines: int, as_json: bool) -> None:
    """Show the end of the server's log."""
    from verlc_runtime.cluster.state import StateFolder

    path = StateFolder().log
    if not path.is_file():
        raise VerlcError("no server has run here", "`verlc serve start` starts one")
    with path.open(errors="replace") as log:
        ending = [line.rstrip("\n") for line in deque(log, lines)]
    if as_json:
        print_json({"path": str(path), "lines": ending})
    else:
        click.echo(printable("\n".join(ending)))


@command.command("stop")
@json_option
def stop(as_json: bool) -> None:
    """End the server and its own processes."""
    from verlc_runtime.cluster.state import StateFolder

    folder = StateFolder()
    _show({"status": "stopped", "was_running": folder.path.is_dir() and folder.stop()}, as_json)


def serves(model: str) -> bool:
    """Whether this machine's server keeps that model warm."""
    from verlc_runtime.cluster.state import StateFolder

    state = StateFolder().ready()
    return state is not None and state.model == _place(model)


def reach_server(address: str | None) -> str | None:
    """`address`, or else that of this machine's server. For the latter, this process also gets its token."""
    from verlc_runtime.cluster.state import StateFolder

    folder = StateFolder()
    state = folder.ready()
    if state and address in (None, state.address):
        os.environ.update(folder.credentials(state))
        return state.address
    return address


def check_server(address: str, recipe: Recipe) -> None:
    """Refuse a recipe that the server there cannot train. A cluster without one takes any."""
    from verlc_runtime.cluster.connection import connected

    with connected(address):
        from verlc_runtime.cluster.registry import check_offer, find_desk, read_offer

        if desk := find_desk():
            check_offer(read_offer(desk), recipe)


def _ask(address: str | None) -> dict[str, Any]:
    from verlc_runtime.cluster.connection import connected

    with connected(address):
        from verlc_runtime.cluster.registry import find_desk, is_busy, read_offer

        if not (desk := find_desk()):
            return {"status": "stopped", "address": address}
        return {"status": "busy" if is_busy() else "ready", "address": address, **vars(read_offer(desk))}


def _place(model: str) -> str:
    return os.path.realpath(os.path.expanduser(model)) if os.path.isdir(os.path.expanduser(model)) else model


def _show(document: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(document)
    else:
        texts = {name: ", ".join(value) if isinstance(value, tuple) else str(value) for name, value in document.items()}
        print_facts({name.replace("_", " "): text for name, text in texts.items()})
