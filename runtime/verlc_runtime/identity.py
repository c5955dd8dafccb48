"""Digests that identify inputs, and seeds that depend on nothing but their purpose."""

import hashlib
from pathlib import Path


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def derive_seed(seed: int, purpose: str, *position: int) -> int:
    """A seed of its own for each use, so that no draw depends on how many came before it."""
    digest = hashlib.sha256(repr((seed, purpose, *position)).encode()).digest()
    return int.from_bytes(digest[:7], "big")
