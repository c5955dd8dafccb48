"""`verlc serve`: workers that stay up between jobs."""

import click

from verlc.cli.inspect import print_facts
from verlc.cli.output import json_option, print_json
from verlc.cli.text import printable
from verlc.core.errors import InputError, VerlcError
from verlc.core.results import jsonable


@click.group("serve")
def command() -> None:
    """Keep workers running between jobs, so that the next job starts in seconds."""


@command.command("start")
@click.option(
    "--base-model",
    required=True,
    metavar="MODEL",
    help="A Hugging Face folder or hub id. Jobs that train it use the server automatically.",
)
@click.option("--backend", default="fsdp", show_default=True, metavar="NAME", help="Only `fsdp` has a server.")
@click.option("--gpus", type=click.IntRange(min=1), metavar="N", help="Start N workers, each on its own GPU.")
@click.option(
    "--workers",
    type=click.IntRange(min=1),
    metavar="N",
    help="Start N workers, on GPUs if there are any.  [default: 1]",
)
@click.option("--address", metavar="HOST:PORT", help="Run on this Ray cluster, and do not start a private one.")
@click.option("--host", default="127.0.0.1", show_default=True, metavar="IP", help="Where the private Ray listens.")
@click.option(
    "--no-token", is_flag=True, help="Turn off authentication: anyone who can reach the address can run code."
)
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
    from verlc_runtime.cluster.client import start_server
    from verlc_runtime.cluster.state import ServerState

    if backend != "fsdp":
        remedy = "use --backend fsdp; `local` trains without a server, and `verlc command` launches verl's Megatron"
        raise VerlcError(f"the backend `{backend}` has no server", remedy)
    if gpus and workers:
        raise InputError("--gpus and --workers both count the workers", "give one of them")
    wanted = ServerState(
        model=base_model,
        trust_remote_code=trust_remote_code,
        workers=gpus or workers or 1,
        device="cuda" if gpus else "auto",
        host=host,
        cluster=address,
        has_token=not no_token,
    )
    _show(start_server(wanted), as_json)


@command.command("status")
@click.option("--address", metavar="HOST:PORT", help="Ask the server on this Ray cluster, not this machine's.")
@json_option
def status(address: str | None, as_json: bool) -> None:
    """Show whether a server is ready or busy, and what it can train. The exit status is 1 if there is none."""
    from verlc_runtime.cluster.client import server_status

    _show(found := server_status(address), as_json)
    if found.status in ("stopped", "stale"):
        raise click.exceptions.Exit(1)


@command.command("logs")
@click.option(
    "--lines", type=click.IntRange(min=1), default=100, show_default=True, metavar="N", help="Show the last N lines."
)
@json_option
def logs(lines: int, as_json: bool) -> None:
    """Show the end of the server's log."""
    from verlc_runtime.cluster.client import server_log

    log = server_log(lines)
    if as_json:
        print_json(log)
    else:
        click.echo(printable("\n".join(log.lines)))


@command.command("stop")
@json_option
def stop(as_json: bool) -> None:
    """Stop the server and the processes that it started."""
    from verlc_runtime.cluster.client import stop_server

    _show(stop_server(), as_json)


def _show(result: object, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        fields = jsonable(result).items()
        print_facts({name.replace("_", " "): ", ".join(v) if isinstance(v, list) else str(v) for name, v in fields})
