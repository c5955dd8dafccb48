"""Groups of Ray actors: reserving their devices, starting them, and noticing when one is lost."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from verlc.core.errors import VerlcError
from verlc_runtime.cluster.actors import LOST_WORKER_REMEDY, RankHost
from verlc_runtime.failures import WorkerLostError, cause, is_out_of_memory
from verlc_runtime.workers.group import DEATH_NOTICE_SECONDS

RESERVE_SECONDS = 15
CLOSING_SECONDS = 10
FEWER = "lower --workers or `placement.vllm.own_replicas`, or add or free devices"

Bundle = dict[str, float]


class Actors:
    """A pool whose calls end at the first failure, even while the other members wait in a collective."""

    def __init__(self, what: str, handles: Sequence[Any]) -> None:
        self._what, self.handles = what, list(handles)
        self.is_sound = True

    def __len__(self) -> int:
        return len(self.handles)

    def each(self, method: str, *arguments: Any) -> list[Any]:
        # Stored once, however many members read them.
        stored = tuple(map(ray.put, arguments)) if len(self) > 1 else arguments
        return self.apart(method, [stored] * len(self))

    def first(self, method: str, *arguments: Any) -> Any:
        """Only the first member is called."""
        one = Actors(self._what, self.handles[:1])
        try:
            return one.each(method, *arguments)[0]
        finally:
            self.is_sound &= one.is_sound

    def apart(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        if not self.is_sound:
            raise WorkerLostError(f"a {self._what} has failed")
        calls = [handle.call.remote(method, *own) for handle, own in zip(self.handles, arguments, strict=True)]
        results, pending = {}, calls
        while pending:
            (done,), pending = ray.wait(pending)
            try:
                results[done] = ray.get(done)
            except RayError as error:
                self.is_sound = False
                raise self._failure(error, calls.index(done)) from error
        return [results[call] for call in calls]

    def _failure(self, error: RayError, member: int) -> BaseException:
        raised = error.cause if isinstance(error, RayTaskError) else None
        if raised and (isinstance(raised, VerlcError) or is_out_of_memory(raised)):
            return raised
        if raised and (dead := self.first_dead(DEATH_NOTICE_SECONDS)) is None:
            places = [line.strip() for line in str(error).splitlines() if line.lstrip().startswith("File ")]
            return VerlcError("\n  ".join([f"{self._what} {member} failed: {cause(raised)}", *places[-3:]]))
        return WorkerLostError(f"{self._what} {dead if raised else member} died", LOST_WORKER_REMEDY)

    def first_dead(self, seconds: float) -> int | None:
        pings = [handle.__ray_ready__.remote() for handle in self.handles]
        for ping in ray.wait(pings, num_returns=len(pings), timeout=seconds)[0]:
            try:
                ray.get(ping)
            except RayActorError:
                return pings.index(ping)
        return None

    def release(self) -> None:
        """Have each let go of what it holds. After a failure some may hang in a collective, so all are killed."""
        with suppress(RayError):
            if self.is_sound:
                ray.get([handle.call.remote("close") for handle in self.handles], timeout=CLOSING_SECONDS)
                return
        self.kill()

    def kill(self) -> None:
        self.is_sound = False
        for handle in self.handles:
            ray.kill(handle)


def bundle(device: str, gpus: int = 1) -> Bundle:
    return {"CPU": 1, "GPU": gpus} if device == "cuda" else {"CPU": 1}


@contextmanager
def reserved(bundles: Sequence[Bundle]) -> Iterator[PlacementGroup]:
    for kind in ("GPU", "CPU"):
        need, there = sum(each.get(kind, 0) for each in bundles), ray.cluster_resources().get(kind, 0)
        if need > there:
            raise VerlcError(f"the placement needs {need:g} {kind}s, but Ray has {there:g}", FEWER)
    group = placement_group(list(bundles), strategy="PACK")
    try:
        _await_room(group)
        yield group
    finally:
        remove_placement_group(group)


def _await_room(group: PlacementGroup) -> None:
    """A group that has lost a node waits for another, for ever if none comes."""
    if not group.wait(RESERVE_SECONDS):
        needs = ((kind, sum(each.get(kind, 0) for each in group.bundle_specs)) for kind in ("GPU", "CPU"))
        wanted = " and ".join(f"{need:g} {kind}s" for kind, need in needs if need)
        raise VerlcError(f"Ray has no room for {wanted}: they are in use, lost, or spread over too many nodes", FEWER)


def start_in(group: PlacementGroup, host: type, what: str, variables: dict[str, str] | None = None) -> Actors:
    """One actor in each bundle."""
    _await_room(group)
    handles: list[Any] = [
        ray.remote(host)
        .options(
            num_cpus=each["CPU"],
            num_gpus=each.get("GPU", 0),
            scheduling_strategy=PlacementGroupSchedulingStrategy(group, index),
            runtime_env={"env_vars": variables} if variables else {},
        )
        .remote()
        for index, each in enumerate(group.bundle_specs)
    ]
    return Actors(what, handles)


def start_ranks(group: PlacementGroup, device: str) -> Actors:
    ranks = start_in(group, RankHost, "learner rank")
    found = [where.node for where in ranks.each("whereabouts")]
    # Neighbouring ranks share weights and sequences, so they must share a node.
    nodes, ranks.handles = sorted(found), [ranks.handles[i] for i in sorted(range(len(found)), key=found.__getitem__)]
    address, port = ranks.first("listen")
    on_node = Counter(nodes)
    ranks.apart("join", [(rank, len(nodes), on_node[node], address, port, device) for rank, node in enumerate(nodes)])
    return ranks
