"""Making the fixes that diagnostics carry, in the user's own files, keeping their comments and layout."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from verlc.diagnostics import Diagnostic
from verlc.fix.edits import Edit, applied
from verlc.fix.lines import line_edit
from verlc.fix.words import word_edits
from verlc.memo import start_run
from verlc.source import COMMAND_LINE, Source, unsaved

if TYPE_CHECKING:
    from verlc.job import Job
    from verlc.sweep import Sweep

_MOST_ROUNDS = 200
_BREAKAGE = ("shell-syntax", "broken-continuation", "no-launch", "early-exit", "override-syntax", "yaml-syntax")


@dataclass
class Fixed:
    """`originals` and `texts` hold each changed file before and after, by its real path."""

    result: Sweep
    count: int = 0
    originals: dict[str, Source] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)


def edits_for(diagnostic: Diagnostic, job: Job) -> list[Edit]:
    """The changes that mend a diagnostic; none if it has no fix, or if what it is about is not spelt out in a file."""
    position, fix = diagnostic.position, diagnostic.fix
    if position is None or position.file == COMMAND_LINE or position.file not in job.reading.sources:
        return []
    if fix is None:
        return list(line_edit(diagnostic))
    if position.file.lower().endswith((".yaml", ".yml")) and not (job.is_script and position.file == job.input):
        from verlc.fix.documents import document_edits

        edits = list(document_edits(fix, Source.read(position.file)))
    else:
        edits = list(word_edits(fix, position, job))
    # What is right for one release can break another.
    is_sure = fix.safe and not any(target.choice and target.choice.guessed for target in job.targets)
    return [edit._replace(safe=is_sure) for edit in edits]


def fix_all(lint: Callable[[], Sweep], *, unsafe: bool) -> Fixed:
    """Fix and lint again until nothing is left to fix. Nothing is written; the outcome holds the new texts."""
    fixed = Fixed(lint())
    seen = {hash(())}
    refused: set[tuple[str, str]] = set()
    one_at_a_time = False
    for _ in range(_MOST_ROUNDS):
        batch = list(_batch(fixed, unsafe, refused))[: 1 if one_at_a_time else None]
        if not batch:
            break
        texts = _edited(fixed, [edit for _, edits in batch for edit in edits])
        result = _linted(lint, texts)
        # Two fixes that undo each other would never settle.
        state = hash(tuple(sorted(texts.items())))
        if state not in seen and _breakage(result) <= _breakage(fixed.result):
            fixed.result, fixed.texts, fixed.count = result, texts, fixed.count + len(batch)
            seen.add(state)
        elif len(batch) == 1:
            refused.add((batch[0][0].code, batch[0][0].message))
        else:
            one_at_a_time = True
    return fixed


def _batch(fixed: Fixed, unsafe: bool, refused: set[tuple[str, str]]) -> Iterator[tuple[Diagnostic, list[Edit]]]:
    """Fixes that do not touch each other. The others wait for the next round."""
    taken: list[Edit] = []
    for job, diagnostics in fixed.result.checked:
        for diagnostic in diagnostics:
            with unsaved(fixed.texts):
                edits = [] if (diagnostic.code, diagnostic.message) in refused else edits_for(diagnostic, job)
            is_allowed = bool(edits) and (unsafe or all(edit.safe for edit in edits))
            if is_allowed and not any(edit.touches(other) for edit in edits for other in taken):
                taken += edits
                yield diagnostic, edits


def _edited(fixed: Fixed, edits: list[Edit]) -> dict[str, str]:
    texts = dict(fixed.texts)
    for path, name in {os.path.realpath(edit.file): edit.file for edit in edits}.items():
        original = fixed.originals.setdefault(path, Source.read(name))
        own = [edit for edit in edits if os.path.realpath(edit.file) == path]
        texts[path] = applied(texts.get(path, original.text), own)
    return texts


def _linted(lint: Callable[[], Sweep], texts: dict[str, str]) -> Sweep:
    start_run()
    with unsaved(texts):
        return lint()


def _breakage(result: Sweep) -> int:
    return len(result.unreadable) + sum(found.code in _BREAKAGE for found in result.diagnostics)
