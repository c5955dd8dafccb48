"""The lines that end `lint`'s text: the profiles, what was checked, and what was found."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from verlc.core.diagnostics import Diagnostic
from verlc.core.text import counted
from verlc.lint.runner import LintRun

_FILES_NAMED = 3


def summary(run: LintRun, verbose: bool) -> Iterator[str]:
    jobs = [job for job, _ in run.checked]
    uses = Counter(f"{choice.profile.id}, {choice.reason}" for job in jobs for choice in job.choices)
    for use, files in uses.items():
        yield f"profile: {use}" + (f" ({counted(files, 'file')})" if len(uses) > 1 else "")
    if len(run.launches) > 1 or run.gaps:
        yield from coverage_lines(run, verbose)
    if run.upstream_examples:
        examples = counted(len(run.upstream_examples), "unchanged file")
        yield f"left out: {examples} of upstream's own (--upstream-examples checks them)"
    if run.in_baseline:
        yield f"baseline: hides {_tally(run.in_baseline)} (--no-baseline shows them)"
    yield (
        _verdict(run)
        if jobs
        else f"Found no {'other ' * bool(run.upstream_examples)}launch script or trainer config to check."
    )


def coverage_lines(run: LintRun, verbose: bool) -> Iterator[str]:
    extents = Counter(gap.extent if gap else "checked" for gap in run.launches)
    kinds = ("checked", "partly checked", "not checked")
    yield "launches: " + ", ".join(f"{extents[kind]} {kind}" for kind in kinds)
    inputs = defaultdict(list)
    for gap in run.gaps:
        inputs[gap.extent, gap.remedy].append(gap.input or "the overrides")
    for (extent, remedy), launches in inputs.items():
        files = list(dict.fromkeys(launches))
        named = files if verbose else files[:_FILES_NAMED]
        more = f" and {len(files) - len(named)} more" if len(files) > len(named) else ""
        yield f"  {len(launches)} {extent} in {', '.join(named)}{more}: {remedy}"


def _verdict(run: LintRun) -> str:
    job, files = run.checked[0][0], len(run.checked) + len(run.unreadable)
    subject = counted(files, "file") if files > 1 else job.input or "the overrides"
    if job.input is None and not any(launch.words for launch in job.analysis.launches):
        subject = "the profile's defaults, as no input was named; `verlc lint .` checks this folder"
    if found := _tally(run.diagnostics):
        return f"Found {found} in {subject}."
    return f"Found no {'new ' * bool(run.in_baseline)}faults in {'what was checked of ' * bool(run.gaps)}{subject}."


def _tally(diagnostics: Iterable[Diagnostic]) -> str:
    counts = Counter(found.severity for found in diagnostics)
    return " and ".join(counted(counts[kind], kind) for kind in ("error", "warning") if counts[kind])
