"""An aggregation that `import` calls exact gives the loss of verl's legacy workers."""

import ast

import pytest
import torch

from tests.compiler.upstream.lower.jobs import Lowered, write_inputs
from tests.compiler.upstream.lower.test_releases import MICRO, NORMED, V04, V06, V070, V071


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs(tmp_path)


def upstream_functions(file, *names, **scope):
    """Functions of a release, without the imports of their module."""
    found = [node for node in ast.parse(file.read_text()).body if getattr(node, "name", None) in names]
    exec("from __future__ import annotations\n" + "\n".join(map(ast.unparse, found)), scope)
    return type("Functions", (), {name: staticmethod(scope[name]) for name in names if name in scope})


@pytest.mark.parametrize("profile", [V04, V06, V070, V071])
@pytest.mark.parametrize(("mode", "size"), [("token-mean", 1), ("seq-mean-token-mean", 2), (NORMED[16:], 2)])
def test_an_exact_mapping_gives_the_loss_of_the_legacy_workers(profile, mode, size, verl_release):
    package = verl_release(profile[5:]) / "verl"
    masked = upstream_functions(package / "utils/torch_functional.py", "masked_mean", "masked_sum", torch=torch)
    core = upstream_functions(package / "trainer/ppo/core_algos.py", "agg_loss", torch=torch, verl_F=masked)
    losses = torch.rand(4, 6, generator=torch.Generator().manual_seed(0))
    mask = (torch.arange(6) < torch.tensor([[1], [6], [3], [4]])).float()
    parts = [core.agg_loss(*micro, mode) for micro in zip(losses.split(size), mask.split(size), strict=True)]

    lowered = Lowered(profile, f"data.max_response_length=6 A.loss_agg_mode={mode} {MICRO}={size}")
    divisors = {"seq-mean-token-mean": mask.sum(1), NORMED[16:]: lowered.recipe.get("loss.scale_tokens") or 6}
    ours = ((losses * mask).sum(1) / divisors[lowered.recipe["loss.aggregation"]]).mean()
    assert lowered.verdict("A.loss_agg_mode").kind in ("exact", "conformant")
    assert ours.item() == pytest.approx(torch.stack(parts).mean().item())
