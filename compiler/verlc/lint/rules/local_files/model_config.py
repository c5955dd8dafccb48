"""A model's `config.json`, as far as the checks need it."""

from __future__ import annotations

import codecs
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from verlc.core.caching import per_run
from verlc.lint.faults import UndecidableError
from verlc.lint.rules.local_files import paths
from verlc.lint.rules.local_files.scene import Scene, read_head

_MAX_BYTES = 4 << 20
_LANGUAGE_SECTIONS = ("text_config", "llm_config", "language_config")


class UnreadableError(Exception):
    """A file that upstream cannot read either. The text completes a sentence about it."""


class Model(NamedTuple):
    config: Mapping[str, Any]

    def get(self, *names: str) -> Any:
        """The language model's setting, by any of its names, at the top or in a multimodal model's section."""
        sections = (self.config, *map(self.config.get, _LANGUAGE_SECTIONS))
        found = (section.get(name) for section in sections if isinstance(section, Mapping) for name in names)
        return next((value for value in found if value is not None), None)

    def count(self, *names: str) -> int:
        value = self.get(*names)
        if type(value) is not int or not 0 < value < 1 << 40:
            raise UndecidableError
        return value

    @property
    def vision(self) -> Mapping[str, Any] | None:
        section = self.config.get("vision_config")
        return section if isinstance(section, Mapping) else None

    def overridden(self, changes: object) -> Model:
        """With `override_config` applied, whose Megatron form has one more level."""
        if isinstance(changes, Mapping):
            changes = changes.get("model_config", changes)
        return Model(_merged(self.config, changes)) if isinstance(changes, Mapping) else self


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, change in changes.items():
        is_section = isinstance(change, Mapping) and isinstance(base.get(name), Mapping)
        merged[name] = _merged(base[name], change) if is_section else change
    return merged


@per_run
def read_object(path: Path) -> Mapping[str, Any]:
    content = read_head(path, _MAX_BYTES)
    if len(content) == _MAX_BYTES:
        raise UndecidableError
    if content.startswith(codecs.BOM_UTF8):
        raise UnreadableError("starts with a byte-order mark")
    try:
        found = json.loads(content.decode())
    except UnicodeDecodeError:
        raise UnreadableError("is not UTF-8 text") from None
    except json.JSONDecodeError as error:
        raise UnreadableError(f"is not valid JSON at line {error.lineno}") from None
    except (ValueError, RecursionError):
        raise UndecidableError from None
    if not isinstance(found, dict):
        raise UnreadableError("holds no JSON object")
    return found


def actor_model(scene: Scene) -> Model | None:
    folder = paths.model_folder(scene, scene.facts["models"]["actor"])
    try:
        return Model(read_object(folder / "config.json")) if folder else None
    except UnreadableError:
        raise UndecidableError from None
