"""Identifying the weights of a base model from the hub, so that a local copy of it can be checked."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from verlc.assets.search import FileSearch
from verlc_runtime.identity import file_digest


def weight_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))


def hub_weight_digests(identity: Mapping[str, Any]) -> dict[str, str]:
    """The SHA-256 of each weight file at the commit in `identity`. Empty if the hub's cache does not hold it."""
    revision = identity.get("revision")
    snapshot = FileSearch().find_model(identity["path"], any_revision=True) if revision else None
    return {file.name: _digest(file) for file in weight_files(snapshot.parent / str(revision))} if snapshot else {}


def _digest(file: Path) -> str:
    """The cache names a large file by its SHA-256, so the file need not be read."""
    blob = file.readlink().name if file.is_symlink() else ""
    return blob if re.fullmatch(r"[0-9a-f]{64}", blob) else file_digest(file)
