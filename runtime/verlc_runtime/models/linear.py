"""Quicker forms of a model's linear layers, for a CPU in float32."""

from functools import partial
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn

FEW_ROWS = 128


def streamline(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Linear:
            module.forward = partial(_plain, module)  # type: ignore[method-assign]
        elif type(module) is lora.Linear and _is_ordinary(module):
            (name,) = module.active_adapters
            parts: Any = (module.base_layer, module.lora_A[name], module.lora_B[name], module.scaling[name])
            module.forward = partial(_adapted, module, *parts)  # type: ignore[method-assign]


def _is_ordinary(layer: Any) -> bool:
    """Not DoRA or another variant. Dropout is no obstacle, as models stay in eval mode."""
    biases = [up.bias for up in layer.lora_B.values()]
    return type(layer.base_layer) is nn.Linear and not layer.lora_variant and biases == [None]


def _product(rows: Tensor, layer: nn.Linear) -> Tensor:
    weight, bias = layer.weight, layer.bias
    if len(rows) > FEW_ROWS or torch.is_grad_enabled():
        return nn.functional.linear(rows, weight, bias)
    # A CPU's BLAS copies its right operand into blocks, which for a few rows costs as much as the product.
    return (weight.mm(rows.T) if bias is None else bias[:, None].addmm(weight, rows.T)).T.contiguous()


def _plain(layer: nn.Linear, inputs: Tensor) -> Tensor:
    return _product(inputs.reshape(-1, inputs.shape[-1]), layer).view(*inputs.shape[:-1], len(layer.weight))


def _adapted(layer: Any, base: nn.Linear, down: nn.Linear, up: nn.Linear, scale: float, inputs: Tensor) -> Tensor:
    """The adapter's product is added in place, where PEFT makes three more tensors of the output's size."""
    rows = inputs.reshape(-1, inputs.shape[-1])
    outputs = _product(rows, base)
    if not layer.disable_adapters:
        outputs.addmm_(rows.mm(down.weight.T), up.weight.T, alpha=scale)
    return outputs.view(*inputs.shape[:-1], len(base.weight))
