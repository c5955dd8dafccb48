"""A model with its optimiser, and the state of both on disk."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from verlc.recipe.model import Optimizer
from verlc_runtime.gpu.paths import fused_optimiser_problem
from verlc_runtime.learner.ranks import Ranks
from verlc_runtime.models.trunk import Trunk

MOMENTS = ("exp_avg", "exp_avg_sq")


class Trainee:
    def __init__(self, trunk: Trunk, settings: Optimizer, ranks: Ranks) -> None:
        self._trunk, self._ranks = trunk, ranks
        self._max_grad_norm = settings.max_grad_norm
        self.weights = {name: weight for name, weight in trunk.model.named_parameters() if weight.requires_grad}
        self._optimizer = torch.optim.AdamW(
            self.weights.values(),
            betas=(settings.betas[0], settings.betas[1]),
            eps=settings.eps,
            weight_decay=settings.weight_decay,
            fused=fused_optimiser_problem(ranks.device) is None,
        )

    @torch.no_grad()
    def step(self, lr: float) -> float:
        """Returns the gradient's norm before clipping, and takes no step if that is not finite."""
        gradients = []
        for weight in self.weights.values():
            # A weight that no exchange reached still decays, however the work was split.
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
            gradients.append(self._ranks.part(weight.grad))
        norm = math.hypot(*self._ranks.share(float(torch.nn.utils.get_total_norm(gradients))))
        if math.isfinite(norm):
            if self._max_grad_norm and (factor := self._max_grad_norm / (norm + 1e-6)) < 1:
                torch._foreach_mul_(gradients, factor)
            for group in self._optimizer.param_groups:
                group["lr"] = lr
            self._optimizer.step()
        self._optimizer.zero_grad()
        return norm

    def save_state(self, folder: Path) -> None:
        """Each rank writes its own rows of every weight and moment."""
        tensors: dict[str, Tensor] = {}
        for name, weight in self.weights.items():
            state = self._optimizer.state.get(weight, {})
            parts = {"weight": weight, **{moment: state[moment] for moment in MOMENTS if state}}
            tensors |= {f"{kind}/{name}": self._ranks.part(part.detach()).contiguous() for kind, part in parts.items()}
        if state:
            tensors["steps"] = state["step"]
        folder.mkdir(parents=True, exist_ok=True)
        save_file(tensors, folder / f"rank-{self._ranks.rank:05}.safetensors")

    @torch.no_grad()
    def load_state(self, folder: Path) -> None:
        """From any number of ranks."""
        with ExitStack() as stack:
            files = [stack.enter_context(safe_open(path, "pt")) for path in sorted(folder.glob("rank-*.safetensors"))]
            has_moments = "steps" in files[0].keys()  # noqa: SIM118
            states = {}
            for index, (name, weight) in enumerate(self.weights.items()):
                self._fill(weight, files, f"weight/{name}")
                if has_moments:
                    moments = {kind: self._fill(torch.empty_like(weight), files, f"{kind}/{name}") for kind in MOMENTS}
                    states[index] = {"step": files[0].get_tensor("steps").clone(), **moments}
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": states})

    def _fill(self, tensor: Tensor, files: list[Any], key: str) -> Tensor:
        if not tensor.dim():
            return tensor.copy_(files[0].get_tensor(key))
        part = self._ranks.part(tensor)
        wanted, start = self._ranks.rank * math.ceil(len(tensor) / self._ranks.count), 0
        for stored in (file.get_slice(key) for file in files):
            first, end = max(start, wanted), min(start + stored.get_shape()[0], wanted + len(part))
            if first < end:
                part[first - wanted : end - wanted] = stored[first - start : end - start]
            start += stored.get_shape()[0]
        if start != len(tensor):
            raise ValueError(f"`{key}` has {start} rows, but the model's has {len(tensor)}")
        return tensor

    def gather(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The tensors whole, on the first rank's host. The other ranks take part, and get none."""
        wholes = ((name, self._ranks.whole(tensor.detach())) for name, tensor in tensors.items())
        return {name: whole.cpu() for name, whole in wholes if self._ranks.rank == 0}

    def save_weights(self, folder: Path) -> None:
        model = self._trunk.model
        if self._trunk.has_adapter:
            # Left to guess, PEFT asks the hub whether the vocabulary grew. It never does here.
            # The adapters of a frozen vision tower do not train, but PEFT expects them.
            adapters = {name: weight for name, weight in model.named_parameters() if "lora_" in name}
            tensors, options = self.gather(adapters | self.weights), {"save_embedding_layers": False}
        else:
            # A tied weight is among the parameters only once.
            distinct = dict(model.named_parameters()).keys() | dict(model.named_buffers()).keys()
            tensors, options = self.gather({k: v for k, v in model.state_dict().items() if k in distinct}), {}
        if self._ranks.rank == 0:
            model.save_pretrained(folder, state_dict=tensors, **options)
