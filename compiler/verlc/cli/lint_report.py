"""What `verlc lint` prints for people."""

from collections import Counter
from collections.abc import Iterator

from verlc.cli.text import counted, print_assumptions, say
from verlc.lint.runner import Sweep


def print_report(result: Sweep, verbose: bool, unsafe: bool) -> None:
    fixable: Counter[str | None] = Counter()
    for job, diagnostics in result.checked:
        if shown := [found for found in diagnostics if verbose or found.severity != "info"]:
            from verlc.cli.render import print_diagnostics
            from verlc.lint.fix import fix_kind

            print_diagnostics(shown, job.reading.sources)
            fixable.update(fix_kind(found, job) for found in shown)
        if verbose or len(result.checked) == 1:
            print_assumptions(job.reading.assumptions, verbose=verbose)
    if result.checked or not result.unreadable:
        say("\n".join([*_summary(result), *_fix_hint(fixable["safe"], fixable["unsafe"], unsafe)]))


def _summary(result: Sweep) -> Iterator[str]:
    jobs = [job for job, _ in result.checked]
    if not jobs:
        yield "Found no launch script or trainer config to check."
        return
    uses = Counter(f"{choice.profile.id}, {choice.reason}" for job in jobs for choice in job.choices)
    for use, files in uses.items():
        yield f"profile: {use}" + (f" ({counted(files, 'file')})" if len(uses) > 1 else "")
    counts = Counter(found.severity for found in result.diagnostics)
    found = " and ".join(counted(counts[kind], kind) for kind in ("error", "warning") if counts[kind])
    subject = counted(len(jobs), "file") if len(jobs) > 1 else jobs[0].input or "the overrides"
    if jobs[0].input is None and not any(launch.words for launch in jobs[0].reading.launches):
        subject = "the profile's defaults, as no input was named; `verlc lint .` checks this folder"
    yield f"Found {found or 'no faults'} in {subject}."


def _fix_hint(safe: int, unsafe: int, includes_unsafe: bool) -> Iterator[str]:
    if safe + unsafe and (includes_unsafe or not safe):
        yield f"{safe + unsafe} fixable with `--fix --unsafe-fixes`."
    elif safe:
        yield f"{safe} fixable with `--fix`" + (f", and {unsafe} more with `--unsafe-fixes`." if unsafe else ".")
