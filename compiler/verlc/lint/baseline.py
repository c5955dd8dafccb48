"""The baseline: findings that a project has accepted for now, so that only new ones are reported.

An entry holds no line number, message or value. So it survives edits around it and new wording, and holds no secret.
"""

import hashlib
import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from verlc.core.caching import per_run
from verlc.core.diagnostics import Diagnostic
from verlc.core.errors import SettingsError
from verlc.core.files import write_text
from verlc.core.source import COMMAND_LINE, line_at
from verlc.frontend.project import shown
from verlc.lint.job import Job

FORMAT = 1


class Entry(NamedTuple):
    file: str
    """From the baseline's folder."""
    code: str
    keys: tuple[str, ...]
    severity: Literal["error", "warning"]
    line_hash: str
    """Of the line's words, with secrets masked."""


def entry_of(found: Diagnostic, job: Job, baseline: Path) -> Entry | None:
    """None for advice, and for what is about the command line."""
    file = found.position.file if found.position else job.input
    if found.severity == "info" or file is None or file == COMMAND_LINE:
        return None
    real, home = Path(os.path.realpath(file)), baseline.parent.resolve()
    # A file outside the project, such as an installed verl's, is somewhere else on each machine.
    name = (
        str(real.relative_to(home))
        if real.is_relative_to(home)
        else os.path.relpath(job.input or file, baseline.parent)
    )
    line = (found.position and line_at(found.position, job.analysis.sources)) or ""
    digest = hashlib.sha256(" ".join(line.rstrip("\\ \t").split()).encode(errors="replace")).hexdigest()
    return Entry(name, found.code, tuple(sorted(found.keys)), found.severity, digest[:8])


def accepted(findings: Sequence[Diagnostic], job: Job, baseline: Path) -> set[Diagnostic]:
    """Those of one job's findings that the baseline has. Each entry stands for one finding at most."""
    entries = {found: entry for found in findings if (entry := entry_of(found, job, baseline))}
    by_file = _entries_by_file(baseline)
    files = {entry.file for entry in entries.values()}
    unused = [old for file in files for old in by_file.get(file) or _before_renaming(file, entries.values(), baseline)]
    known = set()
    # Unchanged lines go first, so that of two findings on one key the new one is reported.
    for is_same in (_is_unchanged, _is_on_the_same_keys):
        for found, entry in entries.items():
            if found not in known and (old := next((old for old in unused if is_same(old, entry)), None)):
                unused.remove(old)
                known.add(found)
    return known


def _before_renaming(file: str, entries: Iterable[Entry], baseline: Path) -> list[Entry]:
    """The entries of the file, now gone, that has the most of this one's findings on unchanged lines."""
    own = [entry for entry in entries if entry.file == file]
    gone = (olds for name, olds in _entries_by_file(baseline).items() if not (baseline.parent / name).exists())
    renamed = ([old._replace(file=file) for old in olds] for olds in gone)
    unchanged = ([old for old in olds if any(_is_unchanged(old, new) for new in own)] for olds in renamed)
    return max(unchanged, key=len, default=[])


def _is_unchanged(old: Entry, new: Entry) -> bool:
    return _is_of_one_kind(old, new) and old.line_hash == new.line_hash


def _is_on_the_same_keys(old: Entry, new: Entry) -> bool:
    return _is_of_one_kind(old, new) and bool(new.keys)


def _is_of_one_kind(old: Entry, new: Entry) -> bool:
    """A warning that has become an error is new."""
    return old[:3] == new[:3] and old.severity in ("error", new.severity)


@per_run
def _entries_by_file(baseline: Path) -> dict[str, list[Entry]]:
    by_file = defaultdict(list)
    for entry in read_baseline(baseline):
        by_file[entry.file].append(entry)
    return by_file


def read_baseline(path: Path) -> list[Entry]:
    remedy = "restore it or resolve its merge conflict; or delete it and run `verlc lint --write-baseline`"
    try:
        document = json.loads(path.read_bytes())
        if (found := document["baseline_format"]) != FORMAT:
            raise SettingsError(f"{shown(path)} has format {found}, and this verlc reads {FORMAT}", "upgrade verlc")
        entries = [Entry(**{**row, "keys": tuple(row["keys"])}) for row in document["findings"]]
        if not all(isinstance(part, str) for each in entries for part in (*each[:2], *each.keys, *each[3:])):
            raise TypeError
    except OSError as error:
        raise SettingsError(f"cannot read {shown(path)}: {error.strerror}", "check its permissions") from None
    except json.JSONDecodeError as error:
        raise SettingsError(f"{shown(path)}:{error.lineno} is not valid JSON: {error.msg}", remedy) from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise SettingsError(f"{shown(path)} is not a baseline that verlc wrote", remedy) from None
    return entries


def write_baseline(
    path: Path, checked: Iterable[tuple[Job, Sequence[Diagnostic]]], was_checked: Callable[[str, str], bool]
) -> int:
    """Returns the number of entries. The old ones stay unless `was_checked` holds for their file and code."""
    old = [(path.parent / entry.file, entry) for entry in (read_baseline(path) if path.exists() else ())]
    entries = Counter(entry for file, entry in old if file.exists() and not was_checked(str(file), entry.code))
    for job, findings in checked:
        # Scripts that share a file meet the same findings in it.
        entries |= Counter(entry for found in findings if (entry := entry_of(found, job, path)))
    # One entry a line, in a fixed order, so that branches merge.
    rows = ",\n".join(f"  {json.dumps(entry._asdict())}" for entry in sorted(entries.elements()))
    write_text(path, f'{{\n "baseline_format": {FORMAT},\n "findings": [\n{rows}\n ]\n}}\n')
    return entries.total()
