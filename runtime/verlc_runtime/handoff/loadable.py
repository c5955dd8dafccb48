"""What an adapter needs so that PEFT and vLLM load the trained model from it."""

import json
import re
from pathlib import Path

import transformers
from safetensors.torch import load_file, save_file
from torch import Tensor

from verlc.assets.adapters import ADAPTER_CONFIG
from verlc_runtime.handoff.source import SavedRun
from verlc_runtime.handoff.weights import export_base, update_json
from verlc_runtime.models.quiet import quiet_libraries
from verlc_runtime.models.sources import VISION_MODULES, load_config

ADAPTER_WEIGHTS = "adapter_model.safetensors"
LANGUAGE_MODEL = "language_model."


def export_overridden_base(run: SavedRun, out: Path) -> bool:
    """PEFT reads the base's config.json, so `model.config_overrides` need a copy of the base. False if they do not."""
    model = run.recipe.model.model_copy(update={"path": str(run.base_folder)})
    with quiet_libraries():
        trained, stock = load_config(model), load_config(model.model_copy(update={"config_overrides": {}}))
    if trained.to_dict() | {"_name_or_path": ""} == stock.to_dict() | {"_name_or_path": ""}:
        return False
    export_base(run, out)
    trained.save_pretrained(out)
    return True


def drop_untrained_tower(adapter: Path) -> bool:
    """vLLM refuses a vision tower's adapters when it serves only text. False if they have trained, and so must stay."""
    tensors = load_file(adapter / ADAPTER_WEIGHTS)
    tower = {name for name in tensors if re.search(VISION_MODULES, name)}
    if any(tensors[name].any() for name in tower if "lora_A" not in name):
        return False
    if tower:
        kept = {name: tensor for name, tensor in tensors.items() if name not in tower}
        _replace_weights(adapter, kept)
        modules = {name.removeprefix("base_model.model.").partition(".lora_")[0] for name in kept if ".lora_" in name}
        update_json(
            adapter / ADAPTER_CONFIG, {"target_modules": sorted(one for one in modules if ".experts" not in one)}
        )
    return True


def add_text_only_names(adapter: Path, model_type: str) -> bool:
    """Store the language model's weights a second time, under their names in the family's text-only class.

    That is the class that PEFT loads for a family such as Qwen3.5. Each class ignores the names of the other. The
    result is False for a family that has no such class.
    """
    if model_type not in transformers.CONFIG_MAPPING:
        return False
    kind = transformers.CONFIG_MAPPING[model_type]
    text_class = transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(kind, None)
    if text_class in (None, transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING.get(kind, text_class)):
        return False
    tensors = load_file(adapter / ADAPTER_WEIGHTS)
    copies = {_text_only(name): tensor.clone() for name, tensor in tensors.items() if LANGUAGE_MODEL in name}
    _replace_weights(adapter, tensors | copies)
    config = json.loads((adapter / ADAPTER_CONFIG).read_bytes())
    lists = {key: config[key] for key in ("target_modules", "target_parameters") if isinstance(config.get(key), list)}
    update_json(
        adapter / ADAPTER_CONFIG, {key: sorted({*names, *map(_text_only, names)}) for key, names in lists.items()}
    )
    return True


def _replace_weights(adapter: Path, tensors: dict[str, Tensor]) -> None:
    (adapter / ADAPTER_WEIGHTS).unlink()  # The tensors still map the old file.
    save_file(tensors, adapter / ADAPTER_WEIGHTS, {"format": "pt"})


def _text_only(name: str) -> str:
    return name.replace(LANGUAGE_MODEL, "", 1)
