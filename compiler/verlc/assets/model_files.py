"""Finding a model's `config.json` without a download."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from verlc.assets.model_shape import Shape, ShapeError, shape_of
from verlc.core.errors import InputError
from verlc.core.source import Source
from verlc.lint.rules.local_files.model_config import Model
from verlc.recipe.local import is_hub_id
from verlc.tools.plan.memory import Shapes


def find_config(model: str) -> Path | None:
    """In a folder, or else in the Hugging Face cache."""
    folders = [Path(os.path.expanduser(model))]
    if is_hub_id(model) and not os.path.exists(model):
        folders = _snapshots(_hub_cache() / f"models--{model.replace('/', '--')}")
    return next((file for folder in folders if os.path.isfile(file := folder / "config.json")), None)


def _hub_cache() -> Path:
    home = os.environ.get("HF_HOME") or f"{os.environ.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    cache = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    return Path(os.path.expanduser(cache))


def _snapshots(repository: Path) -> list[Path]:
    """That of the main branch first."""
    try:
        snapshots = sorted((repository / "snapshots").iterdir())
        main = (repository / "refs" / "main").read_text().strip() if os.path.isfile(repository / "refs/main") else None
    except (OSError, ValueError):
        return []
    return sorted(snapshots, key=lambda snapshot: snapshot.name != main)


def shapes_from(actor: Mapping[str, Any], critic: Mapping[str, Any] | None = None) -> Shapes | None:
    """From configs as transformers' `to_dict` gives them. None if one lacks a size."""
    try:
        return Shapes(shape_of(Model(actor)), shape_of(Model(critic or actor)))
    except ShapeError:
        return None


def read_shape(path: Path, overrides: Mapping[str, Any]) -> Shape:
    """`path` is a `config.json` or its folder, and `overrides` replace its values."""
    path = path / "config.json" if os.path.isdir(path) else path
    remedy = "`verlc plan --model-config FILE` takes the config.json of a Hugging Face language model"
    try:
        config = json.loads(Source.read(path).text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}", remedy) from None
    if not isinstance(config, dict):
        raise InputError(f"{path} holds no JSON object", remedy)
    try:
        return shape_of(Model(config).overridden(overrides))
    except ShapeError as error:
        raise InputError(f"{path} {error}", remedy) from None
