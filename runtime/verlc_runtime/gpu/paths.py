"""The fast paths, and holding each against the plain one."""

import time
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from random import Random
from typing import Any

import torch
from torch import Tensor

from verlc.recipe.model import Placement
from verlc_runtime.failures import cause
from verlc_runtime.gpu.flex import FlexAttention
from verlc_runtime.gpu.graphs import CudaGraphs
from verlc_runtime.models.loading import language_model_class
from verlc_runtime.models.packing import Context, Exchange, MicroBatch
from verlc_runtime.models.policy import Policy
from verlc_runtime.models.sources import placeholder_tokens
from verlc_runtime.models.trunk import Trunk
from verlc_runtime.rollout.embedded import sample
from verlc_runtime.rollout.engine import Decoding, Request

# Of the mean gap in log-probability, and of the gradient's error as a share of its norm.
TOLERANCES = {torch.float32: (1e-3, 1e-2), torch.bfloat16: (5e-2, 1e-1)}
GRAPHS = "CUDA graphs"


def _use_flex(trunk: Trunk) -> None:
    trunk.packed_attention = FlexAttention


def _compile_blocks(trunk: Trunk) -> None:
    # A shape that the trial did not meet then runs uncompiled, if it cannot be compiled.
    torch._dynamo.config.suppress_errors = True
    for layer in trunk.layers:
        layer.forward = torch.compile(layer.forward, dynamic=True)


def _use_graphs(trunk: Trunk) -> None:
    trunk.step_recorder = CudaGraphs


PATHS: dict[str, Callable[[Trunk], None]] = {
    "flex attention": _use_flex,
    "compiled blocks": _compile_blocks,
    GRAPHS: _use_graphs,
}


@dataclass(frozen=True)
class Workload:
    prompts: int = 2
    samples: int = 3
    prompt_tokens: int = 150
    response_tokens: int = 12


@dataclass(frozen=True)
class Verdict:
    path: str
    problem: str | None
    logprob_gap: float | None = None
    gradient_error: float | None = None
    sampling_seconds: float | None = None
    learning_seconds: float | None = None


def random_policy(config: Any, device: torch.device) -> Policy:
    """In float32."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), device:
        torch.manual_seed(0)
        model = language_model_class(config).from_config(config, dtype=torch.float32, trust_remote_code=False)
    policy = Policy(model, torch.float32, 1.0)
    policy.share_prompts()
    return policy


def judge(
    name: str, plain: Policy, precision: torch.dtype, paths: Sequence[str], workload: Workload, rounds: int = 1
) -> Verdict:
    """Sample and learn with a copy of `plain` that takes `paths`. The last of the rounds is timed."""
    try:
        fast = deepcopy(plain)
        fast.precision = precision
        for path in paths:
            PATHS[path](fast)
        for _ in range(rounds):
            started = _clock(plain.device)
            exchanges, sampled = _sample(fast, workload)
            halfway = _clock(plain.device)
            logprobs, gradients = _learn(fast, exchanges)
            seconds = (halfway - started, _clock(plain.device) - halfway)
        expected, expected_gradients = _learn(plain, exchanges)
    except Exception as error:
        return Verdict(name, cause(error))
    gap = float(torch.stack([(found - expected).abs().mean() for found in (sampled, logprobs)]).max())
    norm = torch.nn.utils.get_total_norm
    off = float(norm(map(torch.sub, gradients, expected_gradients)) / norm(expected_gradients))
    is_close = gap <= TOLERANCES[precision][0] and off <= TOLERANCES[precision][1]
    problem = f"its log-probabilities are off by {gap:.2g}, and its gradient by {off:.2g} of its norm"
    return Verdict(name, None if is_close else problem, gap, off, *seconds)


def try_paths(trunk: Trunk, device: torch.device, names: Sequence[str]) -> Iterator[Verdict]:
    """On one random layer of the model's shape, so that a failure leaves the model itself and its shards alone."""
    try:
        config = deepcopy(trunk.stock.config)
        text = config.get_text_config()
        text.num_hidden_layers = 1
        if getattr(text, "layer_types", None):
            text.layer_types = text.layer_types[:1]
        plain = random_policy(config, device)
    except Exception as error:
        yield from (Verdict(name, f"it cannot be tried ({cause(error)})") for name in names)
        return
    passed: list[str] = []
    for name in names:
        yield (verdict := judge(name, plain, trunk.precision, [*passed, name], Workload()))
        passed += [name] * (verdict.problem is None)


def fused_optimiser_problem(device: torch.device) -> str | None:
    def stepped(fused: bool) -> Tensor:
        weight = torch.linspace(-1, 1, 99, device=device, requires_grad=True)
        weight.grad = weight.detach().flip(0) + 0.5
        torch.optim.AdamW([weight], lr=0.1, fused=fused).step()
        return weight

    try:
        return None if torch.allclose(stepped(True), stepped(False), atol=1e-6) else "its step differs"
    except RuntimeError as error:
        return cause(error)


def _sample(policy: Policy, workload: Workload) -> tuple[list[Exchange], Tensor]:
    rng, words = Random(0), range(min(policy.text_config.vocab_size, 1000))
    contexts = [Context(tuple(rng.choices(words, k=workload.prompt_tokens - n))) for n in range(workload.prompts)]
    requests = [Request(context, workload.samples, seed=1000 * n) for n, context in enumerate(contexts)]
    decoding = Decoding(workload.response_tokens, banned_tokens=placeholder_tokens(policy.stock.config))
    groups = sample(policy, requests, decoding, Placement(), version=0)
    exchanges = [(context, one.tokens) for context, group in zip(contexts, groups, strict=True) for one in group]
    return exchanges, torch.tensor([logprob for group in groups for one in group for logprob in one.logprobs])


def _learn(policy: Policy, exchanges: Sequence[Exchange]) -> tuple[Tensor, list[Tensor]]:
    rows: dict[int, Tensor] = {}
    policy.zero_grad()
    for groups in policy.pack(exchanges, Placement().tokens):
        batch = MicroBatch(groups, policy.device)
        logprobs = policy.evaluate(batch).logprobs
        torch.autograd.backward(logprobs.sum())
        rows.update(batch.rows(logprobs))
    gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in policy.parameters()]
    return torch.cat([rows[index] for index in sorted(rows)]), gradients


def _clock(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()
