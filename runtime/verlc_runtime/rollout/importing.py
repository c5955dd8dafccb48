"""Importing vLLM, and undoing its changes to torch's global settings."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

DEFAULT_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOGGING_LEVEL": "ERROR",
    # Requests with seeds never reach this sampler, and building it at the start needs nvcc.
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
}
COMPILER_VARIABLES = ("TORCHINDUCTOR_", "TORCH_COMPILE_", "TRITON_")


def import_vllm() -> Any:
    for name, value in DEFAULT_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    # With its core in this process, tensors and handles reach its workers as they are.
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    import vllm

    return vllm


@contextmanager
def keeping_torch_settings() -> Iterator[None]:
    """Around importing and starting vLLM where there is a learner, which needs these back."""
    dynamo: Any = torch._dynamo.config
    # vLLM's CPU worker replaces this function with one that does nothing.
    set_threads, threads = torch.set_num_threads, torch.get_num_threads()
    precision, cudnn_attention = torch.get_float32_matmul_precision(), torch.backends.cuda.cudnn_sdp_enabled()  # type: ignore[no-untyped-call]
    recompile_limit, variables = dynamo.cache_size_limit, _compiler_variables()
    try:
        yield
    finally:
        set_threads(threads)
        torch.set_float32_matmul_precision(precision)
        torch.backends.cuda.enable_cudnn_sdp(cudnn_attention)
        dynamo.cache_size_limit = recompile_limit
        for name in _compiler_variables():
            del os.environ[name]
        os.environ.update(variables)


def _compiler_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(COMPILER_VARIABLES)}
