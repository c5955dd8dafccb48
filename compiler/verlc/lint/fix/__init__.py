"""Making the fixes that diagnostics carry, in the user's own files, keeping their comments and layout."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

from verlc.core.caching import per_run, start_run
from verlc.core.diagnostics import Diagnostic, Fix
from verlc.core.source import COMMAND_LINE, Position, Source, is_unsaved, unsaved
from verlc.frontend.file_kinds import is_yaml_name
from verlc.lint.fix.edits import Edit, EditedSpans, applied
from verlc.lint.fix.harm import does_harm
from verlc.lint.fix.lines import line_edits
from verlc.lint.fix.word_index import word_index
from verlc.lint.fix.words import word_edits
from verlc.lint.job import Job
from verlc.lint.runner import LintRun

_MAX_ROUNDS = 1000


@dataclass
class FixRun:
    """`originals` and `texts` hold each changed file before and after, by its real path."""

    result: LintRun
    count: int = 0
    originals: dict[str, Source] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)


def edits_for(diagnostic: Diagnostic, job: Job) -> list[Edit]:
    """The changes that fix a diagnostic; none if it has no fix, or if what it is about is not written in a file."""
    position, fix = diagnostic.position, diagnostic.fix
    if position is None or position.file not in job.analysis.sources or not may_change(position.file, job):
        return []
    if fix is None:
        return list(line_edits(diagnostic, position))
    if fix.action == "rename" and not _is_document(position.file, job):
        # It renames every word for the key, so the findings on all of them share one answer.
        position = _first_asked(job, fix, word_index(job).at(position)).setdefault(position.file, position)
    return _edits_of(fix, position, job)


@per_run
def _first_asked(job: Job, fix: Fix, launches: tuple[int, ...]) -> dict[str, Position]:
    return {}


def _is_document(file: str, job: Job) -> bool:
    return is_yaml_name(file) and not (job.is_script and file == job.input)


@per_run
def _edits_of(fix: Fix, position: Position, job: Job) -> list[Edit]:
    if _is_document(position.file, job):
        from verlc.lint.fix.documents import document_edits  # It loads PyYAML.

        edits = document_edits(fix, Source.read(position.file), _fixes_in(position.file, job))
    else:
        edits = list(word_edits(fix, position, job))
    if not all(may_change(file, job) for file in {edit.file for edit in edits}):
        return []
    # What is right for one release can break another, and so can a change to a file that other jobs may load.
    is_sure = fix.safe and not any(target.choice and target.choice.guessed for target in job.targets)
    return [edit._replace(safe=is_sure and edit.safe and edit.file == job.input) for edit in edits]


@per_run
def _fixes_in(file: str, job: Job) -> tuple[Fix, ...]:
    in_file = (found for found in job.diagnostics_on_any_path if found.position and found.position.file == file)
    return tuple(found.fix for found in in_file if found.fix)


def fix_kind(diagnostic: Diagnostic, job: Job) -> Literal["safe", "unsafe"] | None:
    edits = edits_for(diagnostic, job)
    return None if not edits else "safe" if all(edit.safe for edit in edits) else "unsafe"


def may_change(file: str, job: Job) -> bool:
    """Only the input and its project's files: not a pipe, an installed package or another team's folder."""
    if file == COMMAND_LINE or not (os.path.isfile(file) or is_unsaved(file)):
        return False
    if file == job.input:
        return True
    path, project, here = Path(file).resolve(), job.context.project, Path.cwd().resolve()
    if "site-packages" in path.parts:
        return False
    if path.is_relative_to(project.root.resolve()):
        return True
    # A script of another checkout means its own `examples/config.yaml`, though from here the name finds ours.
    copies = (folder / path.relative_to(here) for folder in project.folders)
    return path.is_relative_to(here) and not any(map(os.path.exists, copies))


def fix_all(lint: Callable[[], LintRun], *, unsafe: bool, advice: bool) -> FixRun:
    """Fix and lint again until nothing is left to fix. Nothing is written; the outcome holds the new texts."""
    fixed = FixRun(lint())
    seen = {hash(())}
    refused: set[Hashable] = set()

    def is_wanted(found: Diagnostic) -> bool:
        return (advice or found.severity != "info") and _identity(found) not in refused

    most = sys.maxsize
    for _ in range(_MAX_ROUNDS):
        batch = list(_batch(fixed, unsafe, is_wanted))
        # The words of a command are known for sure only once bash reads it as it was meant.
        batch = ([pair for pair in batch if pair[0].fix is None] or batch)[:most]
        if not batch:
            break
        texts = _edited(fixed, [edit for _, edits in batch for edit in edits])
        start_run()
        with unsaved(texts):
            result = lint()
        # A fix that changes nothing, or two that undo each other, would repeat forever.
        state = hash(tuple(sorted(texts.items())))
        if state not in seen and not does_harm(fixed.result, result, [found.fix for found, _ in batch if found.fix]):
            fixed.result, fixed.texts, fixed.count = result, texts, fixed.count + len(batch)
            seen.add(state)
        elif len(batch) == 1:
            refused.add(_identity(batch[0][0]))
            most = sys.maxsize
        else:
            most = len(batch) // 2
    return fixed


def _identity(found: Diagnostic) -> Hashable:
    """Without the line, which other fixes shift."""
    return found.code, found.message, found.position and found.position.file


def _batch(
    fixed: FixRun, unsafe: bool, is_wanted: Callable[[Diagnostic], bool]
) -> Iterator[tuple[Diagnostic, list[Edit]]]:
    """Fixes that do not touch each other. The others wait for the next round."""
    taken, editors = EditedSpans(), dict[str, Job]()
    for job, diagnostics in fixed.result.checked:
        for diagnostic in filter(is_wanted, diagnostics):
            file = diagnostic.position.file if diagnostic.position else ""
            # The edits to a YAML file are known to fit together only if they are those of one job.
            is_document = _is_document(file, job)
            if is_document and editors.get(os.path.realpath(file), job) is not job:
                continue
            with unsaved(fixed.texts):
                edits = edits_for(diagnostic, job)
            conflicts = taken.overlaps if is_document else taken.touches
            if edits and not any(map(conflicts, edits)) and (unsafe or all(edit.safe for edit in edits)):
                taken.add(edits)
                editors[os.path.realpath(file)] = job
                yield diagnostic, edits


def _edited(fixed: FixRun, edits: list[Edit]) -> dict[str, str]:
    texts = dict(fixed.texts)
    real_path, by_file = cache(os.path.realpath), defaultdict(list)
    for edit in edits:
        by_file[real_path(edit.file)].append(edit)
    for path, own in by_file.items():
        original = fixed.originals.setdefault(path, Source.read(own[0].file))
        texts[path] = applied(texts.get(path, original.text), own)
    return {path: text for path, text in texts.items() if text != fixed.originals[path].text}
