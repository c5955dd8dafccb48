"""Where a job meets a server: what it offers, who has it, and its ranks. Nothing here loads torch."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, get_args

import ray
from ray.exceptions import RayError

from verlc import __version__
from verlc.core.errors import VerlcError
from verlc.recipe.model import Advantage, Loss, Recipe
from verlc.tools.flags.losses import LossBackendError

DESK, CLAIM = "verlc-desk", "verlc-job"
# A job that has just ended holds its claim until Ray notices.
CLAIM_SECONDS = 5
RANKS_SECONDS = 600
POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Offer:
    model: str
    workers: int
    device: str
    version: str = __version__
    losses: tuple[str, ...] = get_args(Loss.model_fields["policy"].annotation)
    estimators: tuple[str, ...] = get_args(Advantage.model_fields["estimator"].annotation)


class Desk:
    """It holds plain values, so that a verlc of any version can ask."""

    def __init__(self, offer: dict[str, Any]) -> None:
        self._offer = offer
        self._ranks: list[Any] = []

    def offer(self) -> dict[str, Any]:
        return self._offer

    def publish(self, ranks: list[Any]) -> None:
        self._ranks = ranks

    def ranks(self) -> list[Any]:
        return self._ranks


class Claim:
    """Its name is the lock, and it dies with the job that made it."""


def find_desk() -> Any:
    return _named(DESK)


def is_busy() -> bool:
    return _named(CLAIM) is not None


def _named(name: str) -> Any:
    with suppress(ValueError):
        return ray.get_actor(name)
    return None


def read_offer(desk: Any) -> Offer:
    offered = ray.get(desk.offer.remote())
    return Offer(**{name: offered[name] for name in Offer.__dataclass_fields__})


def check_offer(offer: Offer, recipe: Recipe) -> None:
    wanted = {"loss": (recipe.loss.policy, offer.losses), "estimator": (recipe.advantage.estimator, offer.estimators)}
    for kind, (name, offered) in wanted.items():
        if name not in offered:
            raise LossBackendError(
                f"the server (verlc {offer.version}) has no {kind} `{name}`, only {', '.join(offered)}",
                "it runs here with --backend local, and on a server of this verlc",
            )
    if offer.version != __version__:
        raise VerlcError(
            f"the server runs verlc {offer.version}, and this is {__version__}", "restart it with this one"
        )


@contextmanager
def claimed(desk: Any, recipe: Recipe) -> Iterator[Offer]:
    check_offer(offer := read_offer(desk), recipe)
    deadline = time.monotonic() + CLAIM_SECONDS
    while True:
        try:
            claim: Any = ray.remote(Claim).options(name=CLAIM, num_cpus=0).remote()
            break
        except ValueError:
            if time.monotonic() > deadline:
                raise VerlcError("the server is running another job", "wait for it: see `verlc serve status`") from None
            time.sleep(POLL_SECONDS)
    try:
        yield offer
    finally:
        ray.kill(claim)


def served_ranks(desk: Any) -> list[Any]:
    """Waits while the server replaces ranks that were lost."""
    deadline = time.monotonic() + RANKS_SECONDS
    while time.monotonic() < deadline:
        try:
            ranks: list[Any] = ray.get(desk.ranks.remote())
        except RayError:
            break
        with suppress(RayError):
            if ray.get([rank.__ray_ready__.remote() for rank in ranks], timeout=RANKS_SECONDS):
                return ranks
        time.sleep(POLL_SECONDS)
    raise VerlcError("the server has no workers", "see `verlc serve logs`")
