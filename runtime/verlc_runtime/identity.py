"""Digests that identify inputs, and seeds that depend on nothing but their purpose."""

import hashlib
from pathlib import Path


def file_digest(path: Path) -> str:
    return hash_start(path, path.stat().st_size).hexdigest()


def hash_start(path: Path, size: int) -> "hashlib._Hash":
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while size and (block := file.read(min(size, 1 << 20))):
            digest.update(block)
            size -= len(block)
    return digest


def code_digest() -> str:
    """Of the runtime's own source, which tells two builds of one version apart."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def derive_seed(seed: int, purpose: str, *position: int) -> int:
    """A seed of its own for each use, so that no draw depends on how many came before it."""
    digest = hashlib.sha256(repr((seed, purpose, *position)).encode()).digest()
    return int.from_bytes(digest[:7], "big")
