"""The sizes of a model's tensors, from the headers of its safetensors files."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from verlc.assets.reading import CannotTellError, DamagedFileError, parse_json_object, read_head
from verlc.core.caching import per_run

_MAX_HEADER_BYTES = 16 << 20


@per_run
def largest_tensor(folder: Path) -> int:
    """How many numbers it has, or 0. A file that cannot be read, as in a partial download, is passed over."""
    largest = 0
    for file in folder.glob("model*.safetensors"):
        with suppress(CannotTellError, DamagedFileError, OSError):
            largest = max([largest, *_sizes(file)])
    return largest


def _sizes(file: Path) -> Iterator[int]:
    if (length := int.from_bytes(read_head(file, 8), "little")) > _MAX_HEADER_BYTES:
        raise CannotTellError
    for entry in parse_json_object(read_head(file, 8 + length)[8:].decode(errors="replace")).values():
        shape = entry.get("shape") if isinstance(entry, dict) else None
        if isinstance(shape, list) and all(type(size) is int for size in shape):
            yield math.prod(shape)
