"""Whether fixes did more than they should, told by the jobs before and after them."""

from collections import Counter
from collections.abc import Sequence

from verlc.core.diagnostics import Fix
from verlc.core.trees import key_and_sections
from verlc.frontend.launch import Launch
from verlc.lint.fix.word_index import key_of
from verlc.lint.job import Job
from verlc.lint.runner import LintRun

_UNPARSABLE = ("shell-syntax", "yaml-syntax")
_MISREAD = (*_UNPARSABLE, "broken-continuation", "no-launch", "early-exit", "override-syntax")
_MISFITS = ("unknown-key", "key-exists", "repeated-key", "interpolation-key")


def does_harm(before: LintRun, after: LintRun, fixes: Sequence[Fix]) -> bool:
    """`fixes` are the changes to keys; there are none where only the shell's reading was fixed."""
    jobs = {job.input: job for job, _ in after.checked}
    return len(after.unreadable) > len(before.unreadable) or any(
        job.input not in jobs or _is_harmed(job, jobs[job.input], fixes) for job, _ in before.checked
    )


def _is_harmed(old: Job, new: Job, fixes: Sequence[Fix]) -> bool:
    # Whether or not the user has these rules reported.
    growth = Counter(found.code for found in new.analysis.diagnostics)
    growth.subtract(found.code for found in old.analysis.diagnostics)
    if any(sum(growth[code] for code in codes) > 0 for codes in (_UNPARSABLE, _MISREAD)):
        return True
    if not fixes:
        return False
    # A word may serve several launches, or hold a place in a list, and be wrong for only one of them.
    keys = {key for fix in fixes for key in (fix.key, fix.to.lstrip("+") if fix.action == "rename" else fix.key)}
    return bool(_misfits(new) - _misfits(old)) or _other_words(new, keys) != _other_words(old, keys)


def _misfits(job: Job) -> set[tuple[str, ...]]:
    return {(found.code, *found.keys[:1]) for found in job.diagnostics_on_any_path if found.code in _MISFITS}


def _other_words(job: Job, keys: set[str]) -> Counter[tuple[str, ...]]:
    def others(launch: Launch) -> tuple[str, ...]:
        return tuple(word.text for word in launch.words if keys.isdisjoint(key_and_sections(key_of(word))))

    likely = Counter(others(target.launch) for target in job.targets)
    return likely | Counter(set(map(others, job.analysis.alternatives)))
