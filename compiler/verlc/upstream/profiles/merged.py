"""A table that is merged from many TOML files, without parsing them on each run."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from verlc.core.errors import InputError
from verlc.core.files import bundled, read_bundled, write_text

_MERGING_CODE = Path(__file__).with_name("inherit.py")


def toml_files(stem: Path) -> list[Path]:
    """`STEM.toml`, or else `STEM/*.toml`."""
    return [file] if (file := stem.with_name(f"{stem.name}.toml")).exists() else sorted(stem.glob("*.toml"))


def read_merged(
    file: Path, sources: Callable[[], list[Path]], merge: Callable[[], Mapping[str, Any]]
) -> Mapping[str, Any]:
    """A wheel holds the result as `FILE.json`. A checkout keeps it as Python keeps bytecode, until a source changes."""
    if Path(f"{file}.json").exists():
        return dict(read_bundled(file))
    kept = bundled("profiles") / "__pycache__" / "-".join(file.with_suffix(".json").parts[-3:])
    statuses = ((source.name, source.stat()) for source in [_MERGING_CODE, *sources()])
    signature = " ".join(f"{name}:{status.st_size}:{status.st_mtime_ns}" for name, status in statuses)
    with suppress(OSError, ValueError):
        stored, table = json.loads(kept.read_bytes())
        if stored == signature:
            return dict(table)
    merged = merge()
    with suppress(InputError):
        write_text(kept, json.dumps([signature, merged]))
    return merged
