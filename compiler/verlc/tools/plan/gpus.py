"""What `--gpu` names."""

import re
from typing import NamedTuple

from verlc.core.errors import InputError
from verlc.core.suggest import closest

GIB = 1 << 30
USUAL_NODE = 8
USABLE_SHARE = 0.92
"""The rest is for the CUDA context, communication buffers and the allocator's gaps."""

# In whole GiB as CUDA reports them, which is a little below the size in the name.
GPUS = {
    "a10g-24g": 22,
    "a100-40g": 39,
    "a100-80g": 79,
    "a800-80g": 79,
    "b200-180g": 178,
    "h20-96g": 95,
    "h100-80g": 79,
    "h100-94g": 93,
    "h200-141g": 139,
    "h800-80g": 79,
    "l4-24g": 22,
    "l40s-48g": 44,
    "rtx4090-24g": 23,
    "rtx5090-32g": 31,
    "rtxa6000-48g": 47,
}


class Gpu(NamedTuple):
    name: str
    bytes: int

    @property
    def usable(self) -> int:
        return int(self.bytes * USABLE_SHARE)


def gpu_named(text: str) -> Gpu:
    """A card, with or without its size, or a size alone."""
    name = re.sub(r"(?<=\d)g(i?b)?$", "g", text.strip().lower().replace("_", "-"))
    if (size := re.fullmatch(r"(\d{1,6}(?:\.\d+)?)g", name)) and float(size[1]) > 0:
        return Gpu(name, int(float(size[1]) * GIB))
    meant = [known for known in GPUS if name in (known, known.partition("-")[0])]
    if len(meant) == 1:
        return Gpu(meant[0], GPUS[meant[0]] * GIB)
    if meant:
        raise InputError(f"`{text}` comes in more than one size", f"choose {' or '.join(meant)}")
    guess = closest(name, GPUS)
    remedy = f"did you mean `{guess}`? Otherwise give" if guess else f"choose from {', '.join(GPUS)}, or give"
    raise InputError(f"verlc does not know the GPU `{text}`", f"{remedy} its memory in GiB, as in --gpu 64g")
