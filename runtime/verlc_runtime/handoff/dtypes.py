"""The type in which a whole model is exported."""

import json
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

from verlc_runtime.failures import explained
from verlc_runtime.installation import require

_NAMES = {"F32": "float32", "BF16": "bfloat16", "F16": "float16"}


def stored_type(model: Path) -> tuple[str, set[str]]:
    """The type of most of a model's weights, and the names of those that it keeps in float32 all the same."""
    sizes, in_float32 = Counter[str](), set()
    for file in model.glob("*.safetensors"):
        for name, entry in _header(file).items():
            if kind := _NAMES.get(entry.get("dtype")):
                sizes[kind] += entry["data_offsets"][1] - entry["data_offsets"][0]
                in_float32 |= {name} if kind == "float32" else set()
    if sizes:
        return sizes.most_common(1)[0][0], in_float32
    config = json.loads((model / "config.json").read_bytes())
    declared = config.get("dtype") or config.get("torch_dtype")
    return declared if declared in _NAMES.values() else "float32", in_float32


def _header(file: Path) -> Any:
    with (
        explained(f"cannot read {file}", "name a sound copy of the model with --base-model"),
        file.open("rb") as stream,
    ):
        return json.loads(stream.read(int.from_bytes(stream.read(8), "little")))


def convert_dtype(model: Path, dtype: str, in_float32: Collection[str]) -> None:
    """Rewrite a float32 model's folder in `dtype`, one file at a time, but for the weights named in `in_float32`."""
    if dtype == "float32":
        return
    require(f"exporting in {dtype} (and not with --dtype float32)", "torch", "safetensors")
    import torch
    from safetensors.torch import load_file, save_file

    size = 0
    for file in sorted(model.glob("*.safetensors")):
        tensors = {
            name: tensor.to(getattr(torch, dtype)) if tensor.is_floating_point() and name not in in_float32 else tensor
            for name, tensor in load_file(file).items()
        }
        size += sum(tensor.nbytes for tensor in tensors.values())
        # The weights that stay as they are still map the old file.
        file.unlink()
        with explained(f"cannot write {file.name}", "check the free space at --out"):
            save_file(tensors, file, {"format": "pt"})
    _replace_values(model / "config.json", {"dtype": dtype, "torch_dtype": dtype})
    for index in model.glob("*.safetensors.index.json"):
        _replace_values(index, {"total_size": size})


def _replace_values(file: Path, changes: dict[str, Any]) -> None:
    """At any depth: each part of a vision-language model declares its own type."""
    tree = json.loads(file.read_bytes(), object_pairs_hook=lambda pairs: {k: changes.get(k, v) for k, v in pairs})
    file.write_text(json.dumps(tree, indent=2) + "\n")
