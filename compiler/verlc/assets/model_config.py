"""A model's `config.json`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from verlc.assets.reading import CannotTellError, read_json_object
from verlc.assets.search import MODEL_CONFIG

EXPERT_COUNT = ("num_experts", "num_local_experts", "n_routed_experts")
_LANGUAGE_SECTIONS = ("text_config", "llm_config", "language_config")


class ModelConfig(NamedTuple):
    tree: Mapping[str, Any]

    def get(self, *names: str) -> Any:
        """The language model's setting, by any of its names, at the top or in a multimodal model's section."""
        sections = (self.tree, *map(self.tree.get, _LANGUAGE_SECTIONS))
        found = (section.get(name) for section in sections if isinstance(section, Mapping) for name in names)
        return next((value for value in found if value is not None), None)

    def size(self, *names: str) -> int:
        value = self.get(*names)
        if type(value) is not int or not 0 < value < 1 << 40:
            raise CannotTellError
        return value

    @property
    def model_type(self) -> object:
        return self.tree.get("model_type")

    @property
    def vision(self) -> Mapping[str, Any] | None:
        section = self.tree.get("vision_config")
        return section if isinstance(section, Mapping) else None

    def overridden(self, changes: object) -> ModelConfig:
        """With `override_config` applied, whose Megatron form has one more level."""
        if isinstance(changes, Mapping):
            changes = changes.get("model_config", changes)
        return ModelConfig(_merged(self.tree, changes)) if isinstance(changes, Mapping) else self


def read_model_config(folder: Path) -> ModelConfig:
    return ModelConfig(read_json_object(folder / MODEL_CONFIG))


def splits_heads(size: int, heads: int, kv_heads: int, repeats_kv_heads: bool = True) -> bool:
    """Whether so many GPUs can share the attention heads. Most engines repeat key-value heads that are too few."""
    return heads % size == 0 and (kv_heads % size == 0 or (repeats_kv_heads and size % kv_heads == 0))


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, change in changes.items():
        is_section = isinstance(change, Mapping) and isinstance(base.get(name), Mapping)
        merged[name] = _merged(base[name], change) if is_section else change
    return merged
