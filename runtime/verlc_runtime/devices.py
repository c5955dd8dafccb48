"""The devices that torch can use here."""

import ctypes
import platform
import resource
import sys
from dataclasses import dataclass

import torch
from torch import Tensor

from verlc.core.errors import VerlcError
from verlc.recipe.model import Placement, Vllm
from verlc_runtime.installation import find_package

RSS_UNIT = 1 if sys.platform == "darwin" else 1024
# glibc's numbers for two of its allocator's settings.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGEST_KEPT_BYTES = 2**23


def built_with_cuda() -> bool:
    return bool(torch.version.cuda or torch.version.hip)


def describe_gpus() -> list[str]:
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return [f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB" for gpu in gpus]


@dataclass(frozen=True)
class Hardware:
    """What one worker finds."""

    gpu: str | None = None
    has_bfloat16: bool = False
    memory: int = 0
    """The GPU's, in bytes."""
    free_memory: int = 0

    def name_of(self, device: str) -> str:
        return self.gpu if self.gpu and device == "cuda" else "cpu"


def find_hardware() -> Hardware:
    if not torch.cuda.is_available():
        return Hardware()
    free, total = torch.cuda.mem_get_info()
    return Hardware(torch.cuda.get_device_name(), torch.cuda.is_bf16_supported(including_emulation=False), total, free)


def resolve_placement(placement: Placement, hardware: Hardware) -> Placement:
    """The placement with each `auto` decided."""
    if placement.device == "cuda" and not hardware.gpu:
        raise VerlcError(
            f"`placement.device` is `cuda`, but torch {torch.__version__} finds no GPU",
            "see `verlc doctor`, or pass --set placement.device=cpu",
        )
    device = "cuda" if hardware.gpu and placement.device != "cpu" else "cpu"
    precision = placement.precision
    if precision == "auto":
        precision = "bfloat16" if device == "cuda" and hardware.has_bfloat16 else "float32"
    engine = placement.engine
    if engine == "auto":
        is_wanted = placement.vllm != Vllm()
        engine = "vllm" if is_wanted or (device == "cuda" and find_package("vllm").usable) else "embedded"
    return placement.model_copy(update={"device": device, "precision": precision, "engine": engine})


def current_device(kind: str) -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if kind == "cuda" else torch.device("cpu")


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy from the CPU without blocking. A plain copy would first wait for all the work queued on the GPU."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def tune_allocator() -> None:
    """Have glibc keep the pages of freed activations, which are slow to map again, but return those of large blocks.

    glibc seldom reuses a hole for an aligned block of the same size, so each chunk of logits would grow its heap.
    """
    if platform.libc_ver()[0] == "glibc":
        allocator = ctypes.CDLL(None)
        allocator.mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT_BYTES)
        allocator.mallopt(M_TRIM_THRESHOLD, -1)


def memory_peaks(device: torch.device) -> dict[str, float]:
    """Under upstream's names. It also empties the GPU's cache, which an engine beside this process may need."""
    peaks = {"perf/cpu_memory_used_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT / 2**30}
    if device.type == "cuda":
        peaks["perf/max_memory_allocated_gb"] = torch.cuda.max_memory_allocated(device) / 2**30
        peaks["perf/max_memory_reserved_gb"] = torch.cuda.max_memory_reserved(device) / 2**30
        torch.cuda.empty_cache()
    return peaks
