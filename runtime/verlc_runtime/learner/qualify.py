"""Checking and timing every GPU path against float32, on random weights. It downloads nothing."""

import time
from collections.abc import Callable
from dataclasses import asdict

import torch
from transformers import AutoConfig

from verlc.core.errors import VerlcError
from verlc_runtime.devices import find_hardware, memory_peaks
from verlc_runtime.installation import describe_environment
from verlc_runtime.learner.fast_paths import PATHS, Workload, check_path, fused_optimiser_problem, random_policy
from verlc_runtime.models.quiet import quiet_libraries
from verlc_runtime.qualification import PathCheck, Qualification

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


def qualify(announce: Callable[[PathCheck], None]) -> Qualification:
    device = torch.device(DEVICE)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise VerlcError(f"there is no GPU to qualify: torch {torch.__version__} finds none", "see `verlc doctor`")
    started, results = time.monotonic(), [PathCheck.without_numbers("fused optimiser", fused_optimiser_problem(device))]
    announce(results[0])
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
            late = PathCheck.without_numbers(name, "no time was left")
            results.append(check_path(name, plain, precision, paths, WORKLOAD, 2) if in_time else late)
            announce(results[-1])
    return Qualification(
        qualification_format=1,
        passed=not any(result.problem for result in results),
        device=find_hardware().name_of(device.type),
        environment=describe_environment(),
        model=QWEN3_0_6B,
        workload=asdict(WORKLOAD),
        checks=results,
        seconds=time.monotonic() - started,
        memory=memory_peaks(device),
    )
