"""Starting, stopping and asking a server, for `verlc serve` and `verlc train`. Only asking loads Ray."""

import os
from collections import deque
from dataclasses import dataclass, replace
from typing import Literal

from verlc.core.errors import VerlcError
from verlc.recipe.model import Recipe
from verlc_runtime.cluster.connection import connected
from verlc_runtime.cluster.state import ServerState, StateFolder
from verlc_runtime.installation import MODEL_PACKAGES, require


@dataclass(frozen=True)
class ServerStatus:
    status: Literal["starting", "ready", "busy", "stopped", "stale"]
    """`stale` means that the server died without `serve stop`."""
    address: str | None = None
    pid: int | None = None
    """Only for the server that this machine manages."""
    model: str | None = None
    workers: int | None = None
    device: str | None = None
    version: str | None = None
    """Of the verlc that the server runs."""
    losses: list[str] | None = None
    estimators: list[str] | None = None
    help: str | None = None


@dataclass(frozen=True)
class ServerLog:
    path: str
    lines: list[str]


@dataclass(frozen=True)
class StoppedServer:
    status: Literal["stopped"]
    was_running: bool


def start_server(wanted: ServerState) -> ServerStatus:
    """Returns once the server is ready."""
    require("`verlc serve`", *MODEL_PACKAGES, "ray")
    state = StateFolder().start(wanted.model_copy(update={"model": _canonical(wanted.model)}))
    return ServerStatus("ready", state.address, state.pid, state.model, state.workers, state.device)


def stop_server() -> StoppedServer:
    folder = StateFolder()
    return StoppedServer("stopped", folder.path.is_dir() and folder.stop())


def server_status(address: str | None) -> ServerStatus:
    """Of the server at `address`, or else of the one that this machine manages."""
    if address:
        return _ask(reach_server(address))
    folder = StateFolder()
    if not (state := folder.read()):
        return ServerStatus("stopped")
    if folder.ready():
        return replace(_ask(reach_server(None)), pid=state.pid)
    if folder.is_alive():
        return ServerStatus("starting", pid=state.pid)
    return ServerStatus(
        "stale", pid=state.pid, help="it died: see `verlc serve logs`, then `verlc serve start` another"
    )


def server_log(lines: int) -> ServerLog:
    path = StateFolder().log
    if not path.is_file():
        raise VerlcError("no server has run here", "`verlc serve start` starts one")
    with path.open(errors="replace") as log:
        return ServerLog(str(path), [line.rstrip("\n") for line in deque(log, lines)])


def is_served(model: str) -> bool:
    """Whether this machine's server keeps that model warm."""
    state = StateFolder().ready()
    return state is not None and state.model == _canonical(model)


def reach_server(address: str | None) -> str | None:
    """`address`, or else that of this machine's server. For the latter, this process also gets its token."""
    folder = StateFolder()
    state = folder.ready()
    if state and address in (None, state.address):
        os.environ.update(folder.credentials(state))
        return state.address
    return address


def check_server(address: str, recipe: Recipe) -> None:
    """Refuse a recipe that the server at `address` cannot train. A cluster without a server takes any recipe."""
    with connected(address):
        # It imports Ray, which must first have its environment variables.
        from verlc_runtime.cluster.registry import ServerRegistry, check_support

        if registry := ServerRegistry.find():
            check_support(registry.info(), recipe)


def _ask(address: str | None) -> ServerStatus:
    with connected(address):
        from verlc_runtime.cluster.registry import ServerRegistry, is_busy

        if not (registry := ServerRegistry.find()):
            return ServerStatus("stopped", address)
        info = registry.info()
        return ServerStatus(
            "busy" if is_busy() else "ready",
            address,
            model=info.model,
            workers=info.workers,
            device=info.device,
            version=info.version,
            losses=list(info.losses),
            estimators=list(info.estimators),
        )


def _canonical(model: str) -> str:
    folder = os.path.expanduser(model)
    return os.path.realpath(folder) if os.path.isdir(folder) else model
