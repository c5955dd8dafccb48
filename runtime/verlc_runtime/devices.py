"""The devices that torch can use here."""

import torch

from verlc.errors import VerlcError
from verlc.recipe.model import Placement


def built_with_cuda() -> bool:
    return bool(torch.version.cuda or torch.version.hip)


def describe_gpus() -> list[str]:
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return [f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB" for gpu in gpus]


def resolve_placement(placement: Placement) -> Placement:
    """The placement with each `auto` decided for this machine."""
    has_gpu = torch.cuda.is_available()
    if placement.device == "cuda" and not has_gpu:
        raise VerlcError(
            f"`placement.device` is `cuda`, but torch {torch.__version__} finds no GPU",
            "see `verlc doctor`, or pass --set placement.device=cpu",
        )
    device = "cuda" if has_gpu and placement.device != "cpu" else "cpu"
    precision = placement.precision
    if precision == "auto":
        native = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        precision = "bfloat16" if native else "float32"
    return placement.model_copy(update={"device": device, "precision": precision})
