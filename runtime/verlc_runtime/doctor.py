"""What is installed, and what that allows. It imports without torch."""

import platform
from dataclasses import dataclass

from verlc import __version__
from verlc_runtime.failures import cause
from verlc_runtime.installation import OPTIONAL, TRAIN_EXTRA, TRAINING_PACKAGES, find_package

QUALIFY = "check the GPU's fast paths with `verlc doctor --qualify`"
USE_VLLM = "on a GPU, vLLM samples much faster than the built-in decoder, and is used once it is installed"


@dataclass(frozen=True)
class Capability:
    available: bool
    reason: str | None
    """Why it is not available."""
    help: str | None


@dataclass(frozen=True)
class Installation:
    verlc_version: str
    python_version: str
    packages: dict[str, str | None]
    """The version of each optional package, or null if it is not installed."""
    gpus: list[str]
    capabilities: dict[str, Capability]
    advice: list[str]


_AVAILABLE = Capability(True, None, None)


def inspect_installation() -> Installation:
    train = _needing(*TRAINING_PACKAGES)
    train, train_cuda, gpus = _try_torch() if train.available else (train, train, [])
    capabilities = {
        "check": _AVAILABLE,
        "parquet": _needing("pyarrow"),
        "train": train,
        "train_cuda": train_cuda,
        "datasets": _needing("datasets", "pillow", "math-verify", "mathruler", "pylatexenc"),
        "fsdp": _needing("torch", "ray"),
        "vllm": _needing("torch", "vllm"),
    }
    advice = [USE_VLLM] * (not capabilities["vllm"].available) + [QUALIFY] if gpus else []
    packages = {name: find_package(name).version for name in [*TRAIN_EXTRA, *OPTIONAL]}
    return Installation(__version__, platform.python_version(), packages, gpus, capabilities, advice)


def _needing(*names: str) -> Capability:
    packages = list(map(find_package, names))
    lacking = [f"{p.name} {p.minimum} or newer" if p.version else p.name for p in packages if not p.usable]
    return Capability(False, f"needs {', '.join(lacking)}", packages[-1].remedy) if lacking else _AVAILABLE


def _try_torch() -> tuple[Capability, Capability, list[str]]:
    """Training on the CPU and on a GPU, and the GPUs. Only importing shows that the packages fit together."""
    try:
        import verlc_runtime.training  # noqa: F401
        from verlc_runtime.devices import built_with_cuda, describe_gpus

        gpus = describe_gpus()
    except Exception as error:
        broken = Capability(False, f"the packages do not load: {cause(error)}", "reinstall the `train` extra")
        return broken, broken, []
    if gpus:
        return _AVAILABLE, _AVAILABLE, gpus
    if built_with_cuda():
        no_gpu = Capability(False, "torch finds no GPU", "check the driver and CUDA_VISIBLE_DEVICES")
    else:
        no_gpu = Capability(False, "this torch is built without CUDA", "for a GPU, install a CUDA build of torch")
    return _AVAILABLE, no_gpu, []
