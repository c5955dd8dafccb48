"""The estimate for upstream, against the scripts that upstream tuned and against PyTorch's own allocations."""

import re
from pathlib import Path

import pytest

from counting.shapes import MODELS
from tests.checkouts import checkout
from verlc.assets.model_shape import shapes_from
from verlc.lint.job import load_job
from verlc.tools.plan.fsdp_memory import FsdpModel
from verlc.tools.plan.gpus import gpu_named
from verlc.tools.plan.layout import SettingGroup
from verlc.tools.plan.planning import PlanOptions, plan_upstream_job

pytestmark = pytest.mark.slow

TOKENS = 64


def test_no_script_that_upstream_tuned_for_a_gpu_is_too_large_for_it(monkeypatch):
    monkeypatch.chdir(checkout("verl-0.5.0"))
    means = {}
    for script in Path("examples/tuning").glob("*/*.sh"):
        gpu = {"h20": "h20-96g", "h100": "h100-80g", "h800": "h800-80g"}[re.search(r"_(h\d+)_", script.name)[1]]
        # This one lacks the `$` before its variable.
        words = ["actor_rollout_ref.model.path=Qwen/Qwen2-72B-Instruct"] * ("32_h20" in script.name)
        plan = plan_upstream_job(load_job(str(script), words, profile="verl-0.5.0"), None, PlanOptions(gpu_named(gpu)))
        means[script.name] = plan.fits or plan.fits_up_to_mean_tokens
    assert len(means) == 12
    assert {name: mean for name, mean in means.items() if mean is not True and not 400 < (mean or 0) < 800} == {}


@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize("entropy", [None, "compiled", "eager"])
@pytest.mark.parametrize("with_gradient", [True, False])
def test_the_copies_of_the_logits_are_those_that_pytorch_makes(in_place, entropy, with_gradient):
    torch = pytest.importorskip("torch")
    from counting.memory import Tracker

    class Reduction(torch.autograd.Function):
        """Stands for a fused kernel, which keeps its input and may write the gradient over it."""

        @staticmethod
        def forward(context, logits, overwrites):
            context.save_for_backward(logits)
            context.overwrites = overwrites
            return torch.zeros(())

        @staticmethod
        def backward(context, _):
            [logits] = context.saved_tensors
            return logits.detach() if context.overwrites else torch.empty_like(logits), None

    shape = shapes_from(MODELS["tiny"]).actor
    hidden, head = (torch.zeros(*size, 1).bfloat16().requires_grad_() for size in ((1, TOKENS), (shape.vocabulary,)))

    def loss():
        output = torch.nn.functional.linear(hidden, head)
        logits = output.squeeze(0).div_(0.7) if in_place else output.squeeze(0) / 0.7
        total = Reduction.apply(logits, not entropy)
        if entropy == "eager":
            # On a GPU, autocast makes these two casts.
            shares = logits.float().softmax(-1)
            return total + (logits.float().logsumexp(-1) - (shares * logits).sum(-1)).sum()
        return total + Reduction.apply(logits, False) if entropy else total

    with Tracker() as tracker, torch.set_grad_enabled(with_gradient):
        peak = tracker.peak_of(lambda: loss().backward() if with_gradient else loss())
    settings = SettingGroup({"divides_logits_in_place": in_place, "compiled_entropy": entropy == "compiled"}, None)
    model = FsdpModel("actor", shape, None, False, settings, 1)
    assert model.logits(TOKENS, bool(entropy), with_gradient).logits == pytest.approx(peak, rel=0.03)
