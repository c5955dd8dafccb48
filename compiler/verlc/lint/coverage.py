"""How much of each launch was checked. Hiding a finding does not change the count."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from verlc.core.diagnostics import Diagnostic, errors_in
from verlc.core.errors import LimitError
from verlc.core.secrets import Secrets
from verlc.core.source import Position, Source
from verlc.frontend.launch import Analysis
from verlc.frontend.project import Project
from verlc.lint import checks
from verlc.lint.job import Job
from verlc.upstream.masking import mask_analysis, mask_launches
from verlc.upstream.targets import InputContext

Extent = Literal["partly checked", "not checked"]

_MAY_SET_KEYS = r"what it sets|overrides in it"
"""How a finding on unread code says that it may change the script's launches, and not only start others."""


class Gap(NamedTuple):
    """One launch that was not checked in full."""

    extent: Extent
    input: str | None
    cause: Diagnostic

    @property
    def remedy(self) -> str:
        if not leaves_a_gap(self.cause):
            return f"fix the `{self.cause.code}` {self.cause.severity}, which stops the check"
        return self.cause.help or "name a release with --profile"


def leaves_a_gap(found: Diagnostic) -> bool:
    is_unchecked = found.code.startswith("unchecked-") or found.code in ("config-unseen", "no-launch")
    return is_unchecked and found.severity == "warning"


def launches_of(job: Job, findings: Sequence[Diagnostic]) -> Iterator[Gap | None]:
    """For each launch its gap, or None if it has none."""
    composing = {found for faults in job.faults for found in faults}
    reading = [found for found in job.analysis.diagnostics if found not in composing]
    unread = list(filter(leaves_a_gap, reading))
    may_set_keys = [found for found in unread if job.targets and re.search(_MAY_SET_KEYS, found.message)]
    for target, faults in zip(job.targets, job.faults, strict=True):
        own = list(filter(leaves_a_gap, faults))
        if target.config:
            yield next((Gap("partly checked", job.input, cause) for cause in (*own, *may_set_keys)), None)
        elif own:
            yield Gap("not checked", job.input, own[0])
        else:
            # The words after a broken line may have named the config.
            yield _stopped("partly checked", job, [*faults, *reading])
    known = {(found.code, found.position) for found in job.analysis.diagnostics if leaves_a_gap(found)}
    off_path = [found for found in findings if leaves_a_gap(found) and (found.code, found.position) not in known]
    hidden = [found for found in (*unread, *off_path) if found not in may_set_keys]
    yield from (Gap("not checked", job.input, cause) for cause in hidden)
    if job.targets or hidden:
        return
    if job.analysis.alternatives:
        yield from (None for _ in {launch.position for launch in job.analysis.alternatives})
    elif stops := [found for found in reading if found.code != "no-launch" and found.severity != "info"]:
        yield _stopped("not checked", job, stops)


def _stopped(extent: Extent, job: Job, faults: Sequence[Diagnostic]) -> Gap | None:
    """The launch has a verdict, but a mistake in its keys would pass unseen."""
    return next((Gap(extent, job.input, cause) for cause in (*errors_in(faults), *faults)), None)


def unevaluated(path: str, error: LimitError) -> Job:
    """Stands for a script that passed a limit, so that comments, settings and the baseline apply to it."""
    from verlc.frontend.shell.unchecked import UNCHECKED  # Only a script gets here, so bash's evaluator is loaded.

    source = Source.read(path)
    message = f"{error.message}, so what it launches went unchecked"
    gap = UNCHECKED.at(Position(path, 1, 1), message, help=f"{error.remedy}; if it starts no job, add it to `exclude`")
    analysis = Analysis(diagnostics=[gap], sources={path: source})
    secrets = Secrets(analysis.unknowns)
    mask_launches(analysis, secrets)
    mask_analysis(analysis, secrets)
    return Job(InputContext(source, Project.around(path), None, checks.check), True, analysis, (), secrets)
