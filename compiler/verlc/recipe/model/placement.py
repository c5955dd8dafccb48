"""Where and in what pieces the work runs."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, JsonValue, model_validator

from verlc.recipe.model.base import Count, Section


class Vllm(Section):
    tensor_parallel: Count = 1
    """The devices of one replica."""
    own_replicas: Count | None = None
    """So many replicas get devices of their own. If null, replicas fill the learner's and sleep while it works."""
    memory_share: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """Of each device, for weights and the KV cache."""
    options: dict[str, JsonValue] = {}
    """More arguments of `vllm.LLM`."""


class Placement(Section):
    backend: Literal["local", "fsdp"] = "local"
    """`local` is this process. `fsdp` shards the models over `workers` processes on Ray."""
    workers: Count = 1
    engine: Literal["embedded", "vllm"] = "embedded"
    """What samples: the learner's own model, or vLLM."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the arithmetic; trained weights stay in float32. `auto` is bfloat16 on a GPU that has it."""
    micro_batch_tokens: Count = 4096
    """Tokens in one forward and backward pass. A longer sequence still runs, alone."""
    generation_batch: Count = 64
    """Sequences that the embedded engine decodes together."""
    gradient_checkpointing: bool = False
    gpu_kernels: bool = True
    """On CUDA: flex attention, compiled blocks and CUDA graphs, each if it passes a trial at the start."""
    offload: bool = False
    """For `fsdp`: shards, gradients and the optimiser stay in the host's memory."""
    restarts: Annotated[int, Field(ge=0)] = 2
    """How often a run goes back to its last checkpoint after losing a worker."""
    vllm: Vllm = Vllm()

    @model_validator(mode="after")
    def _fits_the_backend(self) -> Placement:
        wishes = {"workers": self.workers > 1, "offload": self.offload, "vllm.own_replicas": self.vllm.own_replicas}
        if self.backend == "local" and (wish := next(filter(wishes.get, wishes), None)):
            raise ValueError(f"`{wish}` needs worker processes, so set `backend: fsdp`")
        if self.engine != "vllm" and self.vllm != Vllm():
            raise ValueError("`vllm` sets up that engine, so remove it or set `engine: vllm`")
        if not self.vllm.own_replicas and self.workers % self.vllm.tensor_parallel:
            raise ValueError("replicas share the workers' devices, so `vllm.tensor_parallel` must divide `workers`")
        return self
