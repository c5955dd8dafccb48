"""vLLM as the rollout engine: some replicas, kept in step with the learner."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from verlc.core.errors import VerlcError
from verlc.recipe.model import Placement, Recipe
from verlc_runtime.failures import EngineError, WorkerLostError, cause
from verlc_runtime.learner.protocol import Learner
from verlc_runtime.models.packing import Context
from verlc_runtime.workers.group import Pool, balance, in_order, together
from verlc_runtime.rollout.engine import Completion, Decoding, Request
from verlc_runtime.rollout.vllm_arguments import engine_arguments

TRIAL_VERSION = -1


class VllmEngine:
    def __init__(self, placement: Placement, learner: Learner, ranks: Pool, replicas: Pool, is_asleep: bool) -> None:
        """It syncs once, so that a model which vLLM cannot load is an `EngineError` before the run begins."""
        self._learner, self._ranks, self._replicas = learner, ranks, replicas
        self._shares_devices, self._width = not placement.vllm.own_replicas, placement.vllm.tensor_parallel
        self._adapter = ranks.each("sender.adapter")[0]
        self._version: int | None = None
        self.is_asleep = is_asleep
        with refusing("vLLM cannot load the learner's weights", but=WorkerLostError):
            self._connect(placement)
            self.sleep()
            self.wake(TRIAL_VERSION)
            self.sleep()

    def _connect(self, placement: Placement) -> None:
        if self._shares_devices:
            self._replicas.each("connect", {})
            if placement.backend != "local":
                self._ranks.each("sender.use_ipc")
            return
        (address, port), count = self._ranks.each("free_address")[0], len(self._replicas)
        rendezvous = {"master_address": address, "master_port": port, "world_size": 1 + count * self._width}
        joining = [({**rendezvous, "rank_offset": 1 + index * self._width},) for index in range(count)]
        together(
            partial(self._ranks.each, "sender.use_broadcast", rendezvous),
            partial(self._replicas.apart, "connect", joining),
        )

    def wake(self, version: int) -> None:
        """The KV cache comes last, so that the buckets have its memory."""
        was_asleep, self.is_asleep = self.is_asleep, False
        if was_asleep:
            self._learner.make_room()
            self._replicas.each("wake", "weights")
        if version != self._version:
            self._sync()
            self._replicas.each("set_version", version)
            self._version = version
        if was_asleep:
            self._replicas.each("wake", "kv_cache")

    def _sync(self) -> None:
        buckets = self._ranks.each("sender.begin")[0]
        if self._adapter:
            self._send(0, "load_adapter", self._adapter)
        else:
            self._replicas.each("start_update")
            for index in range(buckets):
                self._send(index, "load")
            self._replicas.each("finish_update")
        self._ranks.each("sender.finish")

    def _send(self, bucket: int, method: str, *more: Any) -> None:
        infos, width = self._ranks.each("sender.offer", bucket), self._width
        if self._shares_devices:
            # Each of a replica's workers takes the bucket from the rank on its device.
            self._replicas.apart(method, [(infos[at : at + width], *more) for at in range(0, len(infos), width)])
        else:
            together(
                partial(self._ranks.each, "sender.broadcast"),
                partial(self._replicas.each, method, infos[:1] * width, *more),
            )

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> list[list[Completion]]:
        # vLLM makes its own pixels of the pictures.
        light = [replace(request, context=Context(request.context.tokens)) for request in requests]
        shares = balance([one.cost(decoding) for one in light], len(self._replicas))
        return in_order(
            shares, self._replicas.apart("generate", [([light[i] for i in share], decoding) for share in shares])
        )

    def sleep(self) -> None:
        """Level 1 parks the base under an adapter on the host. Level 2 drops weights that will all be replaced."""
        if self._shares_devices and not self.is_asleep:
            self._replicas.each("sleep", 1 if self._adapter else 2)
            self.is_asleep = True
            if not self._adapter:
                self._version = None


def replica_arguments(recipe: Recipe, longest: int, ranks: Pool) -> dict[str, Any]:
    """The arguments of the replicas, if vLLM can sample from this learner."""
    if name := ranks.each("sender.vision_adapter")[0]:
        raise EngineError(
            f"vLLM would sample without the adapter `{name}`, which is outside the language model",
            "set `model.lora.exclude_modules` to '.*(visual|vision|connector).*', or use `--engine embedded`",
        )
    return engine_arguments(recipe, longest, ranks.each("sender.adapter")[0])


@contextmanager
def refusing(what_failed: str, but: type[VerlcError] = EngineError) -> Iterator[None]:
    """Any failure, but those of that type, means that vLLM cannot take the job."""
    try:
        yield
    except (EngineError, but):
        raise
    except Exception as error:
        reason = error.message if isinstance(error, VerlcError) else cause(error)
        raise EngineError(f"{what_failed}: {reason}", "check `placement.vllm`, or use `--engine embedded`") from error
