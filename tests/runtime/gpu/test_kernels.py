"""The head's softmax, plain and in Triton, and flash attention's layout, against plain torch."""

import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from tests.runtime.gpu_on_cpu import pretend
from tests.runtime.models.test_packing import MODELS, assert_matches_a_padded_loop
from tests.runtime.tiny import WORDS, tiny_model
from verlc_runtime.gpu import head
from verlc_runtime.learner import fast_paths
from verlc_runtime.models.softmax import Softmax, SoftmaxFunction

# Triton's own launcher types the arguments and compiles, for a driver that is not there.
COMPILE = """
import sys, torch, triton, types
from triton.backends.compiler import GPUTarget
from verlc_runtime.gpu import head
for device, capability in enumerate([80, 90]):
    triton.runtime.driver.set_active(types.SimpleNamespace(
        get_current_device=lambda: device,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    ))
    for dtype, cap, words in [(torch.bfloat16, None, 151_936), (torch.float32, 30.0, 50_257)]:
        for kernel in (head.softmax_forward, head.softmax_backward):
            def build(*given, kernel=kernel, **named):
                built = type(kernel).run(kernel, *given, **{**named, "warmup": True})
                print(built.name, built.metadata.target.arch, len(built.asm["cubin"]) > 1000)
            kernel.run = build
        softmax, logits, targets = head.FusedSoftmax(1.25, cap), torch.empty(3, words, dtype=dtype), torch.arange(3)
        statistics = softmax.statistics(logits, targets)
        softmax.gradient(logits, targets, statistics, statistics)
"""


@pytest.mark.parametrize("kind", [Softmax, head.FusedSoftmax])
@pytest.mark.parametrize(
    ("words", "scale", "cap", "spread"), [(64, 1.0, None, 1), (150, 1.4, None, 30), (77, 0.5, 3.0, 4)]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_figures_and_gradient_are_torchs(monkeypatch, kind, words, scale, cap, spread, dtype):
    pretend(monkeypatch)
    monkeypatch.setattr(head, "BLOCK", 32)
    torch.manual_seed(words)
    logits, targets, weights = (torch.randn(5, words) * spread).to(dtype), torch.randint(words, (5,)), torch.randn(2, 5)
    exact = logits.double().requires_grad_()
    expected = torch.distributions.Categorical(logits=scale * (cap * (exact / cap).tanh() if cap else exact))
    statistics = torch.stack([expected.log_prob(targets), expected.entropy(), expected.probs.square().sum(dim=1)])
    (statistics[:2] * weights).sum().backward()

    found = SoftmaxFunction.apply(logits.requires_grad_().clone(), targets, kind(scale, cap))
    (found[:2] * weights).sum().backward()
    assert_close(found[:3], statistics.float(), rtol=1e-5, atol=1e-5)
    assert_close(logits.grad, exact.grad.to(dtype), rtol=1e-4 if dtype == torch.float32 else 2e-2, atol=2e-5)


def test_the_kernels_compile_for_ampere_and_hopper(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", COMPILE], capture_output=True, text=True, check=False)
    built = [f"softmax_{name} {arch} True" for arch in (80, 80, 90, 90) for name in ("forward", "backward")]
    assert done.stdout.splitlines() == built, done.stderr


@pytest.mark.parametrize("kind", ["qwen3", "gpt2", "gemma2", "granite"])
@pytest.mark.parametrize(("budget", "is_frozen"), [(4096, False), (17, True)])
def test_flash_attention_and_the_fused_head_match_a_padded_loop(monkeypatch, kind, budget, is_frozen):
    pretend(monkeypatch)
    monkeypatch.setattr(head.FusedSoftmax, "logits_at_once", 9 * len(WORDS))
    model = tiny_model(kind, **MODELS[kind])
    model.lm_head.requires_grad_(not is_frozen)
    fast = [fast_paths.PATHS[fast_paths.FLASH], fast_paths.PATHS[fast_paths.HEAD]]
    assert_matches_a_padded_loop(model, budget, entropy_weight=0 if is_frozen else 0.3, changes=fast)
