"""What runs in each of vLLM's workers: its own transfer engines, with a check on what they load.

vLLM imports this module because the engine's arguments name `WorkerExtension`.
"""

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from itertools import compress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from vllm.distributed.weight_transfer.factory import WeightTransferEngineFactory
from vllm.distributed.weight_transfer.ipc_engine import IPCWeightTransferEngine
from vllm.distributed.weight_transfer.nccl_engine import NCCLWeightTransferEngine
from vllm.lora.request import LoRARequest

from verlc_runtime.rollout.transport import SHARED_MEMORY, GlooGroup, UpdateInfo, Weights

EXPERT_NUMBER = re.compile(r"(?<=experts\.)\d+")


class ReceivedWeights:
    """It takes the model's place while vLLM's engine receives."""

    def __init__(self) -> None:
        self.weights: Weights = {}

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        self.weights.update(weights)


class WeightLoader:
    """Loads weights into vLLM's model, and notes which of them it ignores and which of its own get none."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._aliases: dict[int, list[str]] = defaultdict(list)
        for name, weight in model.named_parameters(remove_duplicate=False):
            self._aliases[id(weight)].append(name)
        self._tried: set[str] = set()
        self._loaded: set[str] = set()
        self.ignored: list[str] = []

    @torch.no_grad()
    def load(self, weights: Weights) -> None:
        """A call says only which fused weights it touched, so each name goes alone once. Each call takes a few ms."""
        rest = []
        for name, tensor in weights.items():
            if (kind := EXPERT_NUMBER.sub("", name)) in self._tried:
                rest.append((name, tensor))
            else:
                self._tried.add(kind)
                self.ignored += [] if self._load([(name, tensor)]) else [name]
        if rest:
            self._load(rest)

    def _load(self, weights: list[tuple[str, Tensor]]) -> bool:
        loaded = self._model.load_weights(weights)
        if loaded is None:
            # A few models do not say, so they cannot be checked.
            self._aliases.clear()
        self._loaded.update(loaded or ())
        return loaded is None or bool(loaded)

    def take_missing(self) -> list[str]:
        """The model's weights that nothing has reached since the last call."""
        loaded, self._loaded = self._loaded, set()
        return [names[0] for names in self._aliases.values() if loaded.isdisjoint(names)]


class CheckedTransfer:
    """A mixin for vLLM's transfer engines: they receive a whole bucket, and a `WeightLoader` then loads it."""

    model: Any
    _received = ReceivedWeights()

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.loader = WeightLoader(self.model)

    def update_weights(self, update_info: UpdateInfo) -> None:
        self.loader.load(self.fetch(update_info))
        torch.accelerator.synchronize()

    def fetch(self, update_info: UpdateInfo) -> Weights:
        model, self.model = self.model, self._received
        try:
            super().update_weights(update_info)  # type: ignore[misc]
            return self._received.weights
        finally:
            self.model, self._received.weights = model, {}


class SharedDevice(CheckedTransfer, IPCWeightTransferEngine):  # type: ignore[misc]
    def fetch(self, update_info: UpdateInfo) -> Weights:
        if "ipc_handles" in update_info:
            return super().fetch(update_info)
        weights: Weights = update_info.get("weights") or torch.load(update_info["file"], mmap=True)
        return weights


class OwnDevice(CheckedTransfer, NCCLWeightTransferEngine):  # type: ignore[misc]
    def init_transfer_engine(self, info: Any) -> None:
        if self.device.type == "cpu":
            rank = info.rank_offset + self.parallel_config.rank
            self.model_update_group = GlooGroup(info.master_address, info.master_port, info.world_size, rank)
        else:
            super().init_transfer_engine(info)


class WorkerExtension:
    """vLLM adds these methods to its worker."""

    def mark_weights(self: Any) -> None:
        """A model's loader can report a weight that it wrote only to the reload's placeholder. The mark shows that."""
        for element in _first_elements(self).values():
            element.fill_(torch.nan)

    def marked_weights(self: Any) -> list[str]:
        elements = _first_elements(self)
        marks = torch.stack([element.isnan() for element in elements.values()]).tolist() if elements else []
        return list(compress(elements, marks))

    def audit_weights(self: Any) -> tuple[list[str], list[str]]:
        """What was sent and not loaded, and what was not sent. Quantising makes weights that nobody sends."""
        loader = self.weight_transfer_engine.loader
        missing = loader.take_missing()
        return loader.ignored, [] if self.model_config.quantization else missing

    def load_adapter(self: Any, infos: list[UpdateInfo], config: dict[str, Any], request: dict[str, Any]) -> list[str]:
        """In place of the last one. Returns the modules that it adapts and vLLM's model lacks."""
        tensors = self.weight_transfer_engine.fetch(infos[self.rank])
        self.model_runner.lora_manager.remove_all_adapters()
        # vLLM reads adapters from folders only, and keeps what it has read.
        with tempfile.TemporaryDirectory(prefix="verlc-", dir=SHARED_MEMORY) as folder:
            copies = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
            save_file(copies, Path(folder, "adapter_model.safetensors"))
            Path(folder, "adapter_config.json").write_text(json.dumps(config, default=sorted))
            self.add_lora(LoRARequest(**request, lora_path=folder))
        manager = self.model_runner.lora_manager._adapter_manager
        adapted = {name.removesuffix(".base_layer") for name in manager.get_adapter(request["lora_int_id"]).loras}
        return sorted(adapted - manager.modules.keys())


def _first_elements(worker: Any) -> Weights:
    """The first element of each weight, which is never padding."""
    weights = () if worker.model_config.quantization else worker.get_model().named_parameters()
    return {
        name: weight.data[(0,) * weight.dim()]
        for name, weight in weights
        if weight.is_floating_point() and weight.numel() and weight.device.type == worker.device.type
    }


WeightTransferEngineFactory.register_engine("verlc-shared", SharedDevice)
WeightTransferEngineFactory.register_engine("verlc-own", OwnDevice)
