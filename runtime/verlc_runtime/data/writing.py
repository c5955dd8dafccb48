"""Writing rows as JSON Lines or Parquet, a few at a time."""

import json
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from verlc.core.errors import InputError
from verlc.core.files import replacing
from verlc_runtime.failures import cause
from verlc_runtime.installation import require

ROWS_IN_MEMORY = 256


def write_rows(out: Path, rows: Iterable[dict[str, Any]]) -> None:
    writers = {".parquet": _write_parquet, ".jsonl": _write_lines}
    if out.suffix.lower() not in writers:
        raise InputError(f"cannot tell which format {out} should have", "end its name with .parquet or .jsonl")
    with replacing(out) as temporary:
        writers[out.suffix.lower()](iter(rows), temporary, out)


def _write_lines(records: Iterator[dict[str, Any]], temporary: Path, out: Path) -> None:
    with temporary.open("w", encoding="utf-8") as file:
        for record in records:
            if "images" in record:
                raise InputError(f"{out} cannot hold the rows' images", "end its name with .parquet")
            file.write(json.dumps(record, default=str) + "\n")


def _write_parquet(records: Iterator[dict[str, Any]], temporary: Path, out: Path) -> None:
    """Any row may add a column or settle a type, so the rows wait on disk until the schema is known."""
    require(f"writing {out}", "pyarrow")
    import pyarrow
    import pyarrow.parquet

    with tempfile.TemporaryFile(dir=temporary.parent) as waiting:
        try:
            schema, batches = pyarrow.schema([]), 0
            while batch := list(islice(records, ROWS_IN_MEMORY)):
                own = pyarrow.schema(pyarrow.array(batch).type)
                schema, batches = pyarrow.unify_schemas([schema, own], promote_options="permissive"), batches + 1
                pickle.dump(batch, waiting)
            waiting.seek(0)
            with pyarrow.parquet.ParquetWriter(temporary, schema) as writer:
                for _ in range(batches):
                    # EasyR1 takes the length of every row's images.
                    rows = [{"images": [], **record} for record in pickle.load(waiting)]
                    writer.write_table(pyarrow.Table.from_pylist(rows, schema))
        except (pyarrow.ArrowException, OverflowError, UnicodeError) as error:
            remedy = "give each column one type in all rows, or write .jsonl"
            raise InputError(f"the rows do not fit one Parquet table in {out}: {cause(error)}", remedy) from None
