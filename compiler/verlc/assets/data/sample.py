"""The first rows of a dataset file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from verlc.assets.data.files import open_parquet
from verlc.assets.data.preview import preview_of
from verlc.core.caching import per_run
from verlc.core.errors import VerlcError

Row = Mapping[str, Any]
_MAX_ROWS = 4096
_MAX_BYTES = 16 << 20


@per_run
def first_rows(path: Path) -> tuple[Row, ...]:
    """Empty for a Parquet file if pyarrow is not installed, or cannot read it."""
    if path.suffix.lower() != ".parquet":
        return preview_of(path).sample
    rows: list[Row] = []
    size = 0
    try:
        with open_parquet(path) as file:
            for batch in file.iter_batches(batch_size=64, use_threads=False):
                rows += batch.to_pylist()
                size += batch.nbytes
                if len(rows) >= _MAX_ROWS or size >= _MAX_BYTES:
                    break
    except (VerlcError, ValueError, OverflowError):
        return ()
    return tuple(rows)
