"""The quicker linear layers against torch's and PEFT's."""

from copy import deepcopy

import peft
import pytest
import torch
from torch.testing import assert_close

from verlc_runtime.models.linear import FEW_ROWS, fold_adapters, speed_up_on_cpu

ADAPTERS = {"none": None, "lora": {}, "rslora": {"use_rslora": True}, "dora": {"use_dora": True}}
ADAPTERS["biased"] = {"lora_bias": True}
CHANGES = pytest.mark.parametrize("change", [speed_up_on_cpu, fold_adapters])


def pair(adapter, bias, change):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(6, 9, bias), torch.nn.Tanh(), torch.nn.Linear(9, 4))
    if (options := ADAPTERS[adapter]) is not None:
        config = peft.LoraConfig(r=2, lora_alpha=5, target_modules=["0", "2"], init_lora_weights=False, **options)
        model = peft.get_peft_model(model, config)
    quick = deepcopy(model)
    change(quick)
    return model, quick


@CHANGES
@pytest.mark.parametrize("tokens", [1, FEW_ROWS])
@pytest.mark.parametrize(("adapter", "bias"), [*((name, True) for name in ADAPTERS), ("lora", False)])
def test_values_and_gradients_are_the_same(adapter, bias, tokens, change):
    inputs = torch.randn(3, tokens, 6)

    def figures(model):
        with torch.no_grad():
            decoded = model(inputs)
        assert decoded.is_contiguous()
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        return decoded, torch.autograd.grad(model(inputs).square().mean(), trained)

    assert_close(*map(figures, pair(adapter, bias, change)))


@CHANGES
def test_an_adapter_runs_without_peft_and_can_still_be_turned_off(monkeypatch, change):
    (model, quick), inputs = pair("lora", True, change), torch.randn(3, 6)
    with model.disable_adapter():
        base = model(inputs)
    monkeypatch.delattr(peft.tuners.lora.Linear, "forward")
    assert not torch.allclose(quick(inputs), base)
    with quick.disable_adapter():
        assert_close(quick(inputs), base)
