"""The process behind `verlc serve`: it holds a Ray and its ranks, and replaces those that are lost.

Its arguments are the state folder and its settings. It writes its address there once it is ready.
"""

import sys
import time
from contextlib import suppress
from pathlib import Path

from verlc.core.errors import VerlcError
from verlc.recipe.model import Model
from verlc_runtime.cluster.connection import connected
from verlc_runtime.cluster.state import ServerState, StateFolder
from verlc_runtime.interrupts import Interrupt, stopping_on_signals

WATCH_SECONDS = 1
# For the vLLM replicas that jobs start.
SPARE_CPUS = 8


def serve(folder: StateFolder, state: ServerState) -> None:
    with connected(state.cluster, state.workers + SPARE_CPUS, state.host) as address:
        # These import Ray, which must first have its environment variables.
        from verlc_runtime.cluster.actor_group import bundle, choose_device, reserved, start_ranks
        from verlc_runtime.cluster.actors import RankActor
        from verlc_runtime.cluster.registry import ServerInfo, ServerRegistry

        if ServerRegistry.find():
            raise VerlcError(f"the cluster at {address} already has a server", "use that one with `train --address`")
        device = choose_device(state.device)
        with reserved([bundle(device)] * state.workers) as group:
            registry = ServerRegistry.create(ServerInfo(state.model, state.workers, device))
            while True:
                ranks = start_ranks(group, device)
                ranks.run_all(RankActor.prefetch, Model(path=state.model, trust_remote_code=state.trust_remote_code))
                registry.publish(ranks.handles)
                folder.write(state.model_copy(update={"address": address, "device": device}))
                _log(f"{state.workers} workers on {device} keep {state.model} warm at {address}")
                while (dead := ranks.first_dead(WATCH_SECONDS)) is None:
                    time.sleep(WATCH_SECONDS)
                _log(f"rank {dead} died; starting the workers again")
                ranks.kill()


def _log(text: str) -> None:
    print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}", flush=True)


def main() -> None:
    folder = StateFolder(Path(sys.argv[1]))
    try:
        with suppress(Interrupt), stopping_on_signals():
            serve(folder, folder.hold(ServerState.model_validate_json(sys.argv[2])))
    except VerlcError as error:
        sys.exit(f"error: {error}")
    _log("stopped")


if __name__ == "__main__":
    main()
