"""Checking and timing every GPU path against float32, on random weights. It downloads nothing."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch
from transformers import AutoConfig

from verlc.core.errors import VerlcError
from verlc_runtime.devices import find_hardware, memory_peaks
from verlc_runtime.environment import describe_environment
from verlc_runtime.learner.fast_paths import PATHS, Verdict, Workload, fused_optimiser_problem, judge, random_policy
from verlc_runtime.models.quiet import quiet_libraries

QUALIFICATION_FORMAT = 1
DEVICE = "cuda"
QWEN3_0_6B = {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151_936,
    "tie_word_embeddings": True,
}
WORKLOAD = Workload(prompts=4, samples=8, prompt_tokens=128, response_tokens=64)
# No check starts after this, which leaves the last one time to end within eight minutes.
LAST_START_SECONDS = 330


def qualify(announce: Callable[[Verdict], None]) -> dict[str, Any]:
    device = torch.device(DEVICE)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise VerlcError(f"there is no GPU to qualify: torch {torch.__version__} finds none", "see `verlc doctor`")
    started, verdicts = time.monotonic(), [Verdict("fused optimiser", fused_optimiser_problem(device))]
    announce(verdicts[0])
    checks: dict[str, tuple[torch.dtype, list[str]]] = {
        "float32": (torch.float32, []),
        "bfloat16": (torch.bfloat16, []),
        **{name: (torch.bfloat16, [name]) for name in PATHS},
        "all together": (torch.bfloat16, list(PATHS)),
    }
    with quiet_libraries():
        plain = random_policy(AutoConfig.for_model("qwen3", **QWEN3_0_6B), device)
        for name, (precision, paths) in checks.items():
            in_time = time.monotonic() - started < LAST_START_SECONDS
            verdicts.append(
                judge(name, plain, precision, paths, WORKLOAD, 2) if in_time else Verdict(name, "no time was left")
            )
            announce(verdicts[-1])
    return {
        "qualification_format": QUALIFICATION_FORMAT,
        "passed": not any(verdict.problem for verdict in verdicts),
        "device": find_hardware().name_of(device.type),
        "environment": describe_environment(),
        "model": QWEN3_0_6B,
        "workload": asdict(WORKLOAD),
        "checks": list(map(asdict, verdicts)),
        "seconds": time.monotonic() - started,
        "memory": memory_peaks(device),
    }
