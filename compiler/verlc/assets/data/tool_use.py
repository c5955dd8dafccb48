"""Whether a data set's rows ask for tools. verl chooses an agent for each row, whatever its config says."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from verlc.assets.data.columns import TOOL_COLUMNS, find_column, tool_column
from verlc.assets.data.files import open_parquet
from verlc.assets.data.splits import split_files
from verlc.assets.data.text_rows import TEXT_SUFFIXES, text_rows
from verlc.core.errors import VerlcError

# A column's name in JSON, or in a header.
_NAMED = re.compile(rf"""({"|".join(TOOL_COLUMNS)})("|\s*[,;|\t\r\n])""".encode(), re.IGNORECASE)


def tool_use_in(path: Path) -> dict[str, str]:
    """A description of the first row that names each agent. The empty name is for a row that lists tools of its own.

    A file that cannot be read is left to the runtime, which says why.
    """
    found: dict[str, str] = {}
    with suppress(VerlcError, OSError, ValueError):
        for file in split_files(path) if path.is_dir() else [path]:
            for number, row in _rows(file) if file.is_file() else ():
                if column := tool_column(row):
                    agent = str(row[column]) if column == find_column(row, "agent_name") else ""
                    wanted = f"the agent `{agent}`" if agent else "tools"
                    found.setdefault(agent, f"row {number} of `{file}` asks for {wanted} in its column `{column}`")
    return found


def _rows(file: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Only a file that has one of the columns is parsed."""
    if file.suffix.lower() in TEXT_SUFFIXES:
        with file.open("rb") as lines:
            is_named = any(map(_NAMED.search, lines))
        yield from text_rows(file) if is_named else ()
    elif file.suffix.lower() == ".parquet":
        with open_parquet(file) as table:
            columns = [name for name in table.schema_arrow.names if find_column([name], *TOOL_COLUMNS)]
            batches = table.iter_batches(columns=columns) if columns else ()
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), start=1)
