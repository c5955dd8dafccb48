"""The files that an import writes: the recipe, its report, and a copy of the input."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from verlc.core.errors import InputError
from verlc.core.files import refuse_existing, replacing, write_text
from verlc.recipe.dump import comment, dump_tree
from verlc.tools.importing.copies import storable_copy
from verlc.tools.importing.job import Import

if TYPE_CHECKING:
    from verlc.lint.job import Job


@dataclass(frozen=True)
class Outputs:
    recipe: Path
    report: Path
    copy: Path | None
    stale: Path
    """Where an earlier recipe goes when a new import yields none."""
    provenance: Path | None = None


def plan_outputs(out: Path, job: Job, result: Import, overwrite: bool, is_example: bool = False) -> Outputs:
    """Name the files, and refuse before any is written if one of them is in the way."""
    if out.is_dir() or not out.name:
        raise InputError(f"{out} is a folder", f"name the recipe's file, as in --out {out / 'recipe.yaml'}")
    stem = out.stem if out.suffix.lower() in (".yaml", ".yml") else out.name
    inputs = [Path(name) for name in job.reading.sources]
    copy = None
    if job.source and result.profile and result.recipe is not None:
        copy = out.with_name(f"{stem}.{result.profile.system}.{'sh' if job.is_script else 'yaml'}")
        if _is_same(copy, Path(job.source.name)) or _holds(copy, storable_copy(job)):
            copy = None
    report = out.with_name(f"{stem}.import-report.json")
    provenance = out.with_name(f"{stem}.example-provenance.json") if is_example and result.recipe else None
    paths = [path for path in (out, report, copy, provenance) if path]
    for path in paths:
        if any(_is_same(path, other) for other in inputs):
            raise InputError(f"{path} is an input of this job, so it cannot be an output", "choose another --out")
    if not overwrite:
        refuse_existing(path for path in paths if not (path == report and _reports_failure(path)))
    return Outputs(out, report, copy, out.with_name(f"{out.name}.stale"), provenance)


def write_outputs(outputs: Outputs, job: Job, result: Import, report: str) -> None:
    if result.recipe is not None:
        if outputs.copy:
            write_text(outputs.copy, storable_copy(job))
        write_text(outputs.recipe, _header(outputs, job, result) + dump_tree(result.recipe, comments=result.comments))
    elif outputs.recipe.exists():
        with replacing(outputs.stale) as temporary:
            outputs.recipe.replace(temporary)
    write_text(outputs.report, report)


def _header(outputs: Outputs, job: Job, result: Import) -> str:
    origin = Path(job.input).name if job.input else "the defaults"
    lines = [
        f"Imported from {origin} ({result.profile and result.profile.id}).",
        f"{outputs.report.name} says what became of each key.",
        *(f"Caution: {caveat}." for caveat in result.caveats),
    ]
    # These have no key in the recipe to stand beside.
    lines += [
        f"{entry.key}: {entry.verdict.reason}"
        for entry in result.fields
        if entry.verdict.kind == "needs-input" and not entry.verdict.target
    ]
    return "".join(f"{comment(line)}\n" for line in lines)


def _is_same(path: Path, other: Path) -> bool:
    try:
        return path.samefile(other)
    except OSError:
        return False


def _holds(path: Path, text: str) -> bool:
    try:
        return path.is_file() and path.read_bytes() == text.encode("utf-8", "surrogateescape")
    except OSError:
        return False


def _reports_failure(path: Path) -> bool:
    """Whether this is the report of an import that wrote no recipe, which a retry may replace."""
    try:
        report = json.loads(path.read_bytes())
        return bool(report["report_format"] == 1 and report["recipe"] is None)
    except (OSError, ValueError, LookupError, TypeError):
        return False
