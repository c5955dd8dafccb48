"""From a scanned log to its diagnosis: the root cause first, with its overrides."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from verlc.core.diagnostics import Severity
from verlc.core.results import jsonable
from verlc.core.secrets import Secrets
from verlc.core.text import one_line
from verlc.lint.errors import shown
from verlc.tools.diagnose import memory, overrides
from verlc.tools.diagnose.advisor import Advisor, SuggestedOverride
from verlc.tools.diagnose.explain import Explanation, explain
from verlc.tools.diagnose.failed_job import FailedJob
from verlc.tools.diagnose.metrics import Trouble, troubles
from verlc.tools.diagnose.scan import LastStep, LogScan, Occurrence
from verlc.tools.diagnose.settings import KnownSettings
from verlc.tools.diagnose.signatures import UNRECOGNISED, Signature, chosen_by_code
from verlc.tools.diagnose.tracebacks import Traceback

_TIERS = ("cause", "symptom", "aftermath")
_EXCERPT = 220
_SAME_MESSAGE = 1
"""Hydra gives the reason on the line below its own."""

FindingRole = Literal["root", "other", "outlived"]


@dataclass(frozen=True)
class LogPlace:
    line: int
    excerpt: str
    frame: str | None
    """The innermost frame of the traceback, as `PATH:FUNCTION`."""


@dataclass(frozen=True)
class LoggedFailure(LogPlace):
    id: str
    title: str
    count: int


@dataclass(frozen=True)
class LintError:
    code: str
    message: str
    help: str | None
    severity: Severity


@dataclass(frozen=True)
class Finding(LoggedFailure):
    role: FindingRole
    """`root` is the likely cause, `other` another cause, and `outlived` an error after which the job went on."""
    cause: str
    help: str
    keys: list[str]
    """The settings that take part. `cause` names them too, below its first line."""
    values: dict[str, Any]
    """The values of those keys in this job, where they are known."""
    overrides: list[SuggestedOverride]
    """The most likely to help comes first."""
    tunable: bool
    """Whether this kind of failure can have overrides."""
    lint: list[LintError] | None
    """What `lint` finds in the job that concerns this failure. Null if it finds nothing, and cannot find this kind."""
    source: str | None
    """Where the message comes from."""
    consequences: list[LoggedFailure]


@dataclass(frozen=True)
class LastException(LogPlace):
    id: str | None


@dataclass(frozen=True)
class SettingsOrigin:
    from_: str
    """`input`, `printed-config`, `command` or `overrides`."""
    profiles: list[str]


@dataclass(frozen=True)
class Diagnosis:
    log: str
    lines: int
    cut_short: bool
    """Whether the compressed data ends early."""
    finished: bool
    """Whether training reached its final validation."""
    recognised: bool
    """Whether there is a finding with the role `root`, other than `unrecognised-exception`."""
    findings: list[Finding]
    last_exception: LastException | None
    last_step: LastStep | None
    settings: SettingsOrigin | None
    """Where the job's settings were read from, and the releases that they fit."""


def diagnose(
    log: str, scan: LogScan, known: KnownSettings | None, *, profile: str | None = None, cut_short: bool = False
) -> Diagnosis:
    job = FailedJob(scan, known, profile)
    findings = [_finding(job, *each) for each in _ranked(job)]
    return Diagnosis(
        log=log,
        lines=scan.lines,
        cut_short=cut_short,
        finished=scan.finished,
        recognised=any(each.role == "root" and each.id != UNRECOGNISED.id for each in findings),
        findings=findings,
        last_exception=_last_exception(job, findings),
        last_step=scan.last_step,
        settings=SettingsOrigin(known.origin, [release.id for release in known.readings]) if known else None,
    )


def _last_exception(job: FailedJob, findings: list[Finding]) -> LastException | None:
    if not (last := job.scan.last_exception):
        return None
    line, excerpt, frame = _place(last, job.secrets)
    id = next((each.id for each in findings if each.excerpt == excerpt), last.signature.id)
    return LastException(line, excerpt, frame, None if id == UNRECOGNISED.id else id)


def _finding(job: FailedJob, role: FindingRole, seen: Occurrence, consequences: Sequence[Occurrence]) -> Finding:
    explained = Explanation(seen.signature) if role == "outlived" else explain(seen, job)
    signature, secrets = explained.signature, job.secrets
    seen = replace(seen, signature=signature)
    failure = _failure(seen, secrets)
    suggested = [each for each in _overrides(seen, job) if secrets.starred(each.word) == each.word]
    values = {key: secrets.mask_value(job.values[key], key) for key in explained.keys if key in job.values}
    lint = [
        LintError(each.code, secrets.starred(each.message), each.help and secrets.starred(each.help), each.severity)
        for each in explained.lint
    ]
    return Finding(
        **vars(failure),
        role=role,
        cause=secrets.starred("\n".join([signature.cause, *_about_settings(explained.keys, values)])),
        help=secrets.starred(signature.remedy),
        keys=explained.keys,
        values=values,
        overrides=[replace(each, current=secrets.mask_value(each.current)) for each in suggested],
        tunable=signature.overrides is not None,
        lint=lint if lint or (signature.lint and role != "outlived") else None,
        source=signature.source or None,
        consequences=[_failure(each, secrets) for each in consequences],
    )


def _about_settings(keys: list[str], values: dict[str, Any]) -> Iterator[str]:
    if values:
        words = (f"`{key}={shown(jsonable(value))}`" for key, value in values.items())
        yield f"This job has {', '.join(words)}."
    if unseen := [f"`{key}`" for key in keys if key not in values]:
        yield f"Look at {', '.join(unseen)}."


def _ranked(job: FailedJob) -> Iterator[tuple[FindingRole, Occurrence, list[Occurrence]]]:
    """Each failure with its role and its consequences."""
    scan = job.scan
    order = sorted(_merged(scan.occurrences).values(), key=lambda each: (_TIERS.index(each.signature.tier), each.line))
    outlived = _merged(scan.outlived)
    if scan.finished:
        # Workers log errors as they shut down. EasyR1 still has a checkpoint to save, so a real cause still counts.
        outlived = {each.signature: each for each in order if each.signature.tier != "cause"} | outlived
        order = [each for each in order if each.signature.tier == "cause"]
    if exception := _root_exception(scan):
        explained = explain(exception, job)
        has_content = explained.signature.id != UNRECOGNISED.id or explained.keys or explained.lint
        has_frames = bool(exception.traceback.frames)
        tier = order[0].signature.tier if order else None
        if tier is None:
            order = [exception] if has_content else []
        # Ray reports an actor's death before the exception that caused it.
        elif tier == "aftermath" or (tier == "symptom" and exception.line <= order[0].line + _SAME_MESSAGE):
            order[:0] = [exception] if has_content or has_frames else []
        elif exception.traceback.ends_the_job and explained.signature.id != UNRECOGNISED.id:
            order.append(exception)
    if scan.resumed and not order and _has_not_trained(job):
        order = [scan.resumed]
    following = sorted((each for each in order[1:] if each.signature.tier != "cause"), key=lambda each: each.line)
    yield from (("root", each, following) for each in order[:1])
    yield from (("other", each, []) for each in order[1:] if each.signature.tier == "cause")
    if wrong := list(map(_of_metrics, troubles(scan.steps))):
        yield "other" if order else "root", wrong[0], wrong[1:]
    fatal = {each.signature for each in order}
    yield from (("outlived", each, []) for each in outlived.values() if each.signature not in fatal)


def _has_not_trained(job: FailedJob) -> bool:
    scan = job.scan
    prints_steps = bool(scan.steps) or "console" in str(job.values.get("trainer.logger"))
    return prints_steps and not (scan.last_exception or scan.finished or any(step.metrics for step in scan.steps))


def _root_exception(scan: LogScan) -> Occurrence | None:
    """Of those that no signature fits: the one that ended the job, or else the first that is no reward's."""
    unknown = [each for each in scan.unknown.values() if each.traceback.ends_the_job or not _is_caught(each, scan)]

    def rank(each: Occurrence) -> tuple[bool, bool, bool]:
        return not each.traceback.ends_the_job, not each.traceback.frames, "reward" in each.traceback.text()

    root = min(unknown, key=rank, default=None)
    if root and (cause := root.direct_cause):
        if cause.signature is not UNRECOGNISED:
            return None
        # The traceback of a cause starts where it was caught.
        frames = (*root.traceback.frames, *cause.traceback.frames)
        return replace(cause, traceback=Traceback(frames), count=root.count)
    return root


def _is_caught(exception: Occurrence, scan: LogScan) -> bool:
    """Whether the job went on after it, or after an earlier one from the same place."""
    has_step_after = scan.last_step is not None and scan.last_step.line > exception.last_line
    return scan.finished or exception.place in scan.survived or (has_step_after and not scan.occurrences)


def _of_metrics(trouble: Trouble) -> Occurrence:
    return Occurrence(chosen_by_code("metrics")[trouble.id], trouble.step.line, trouble.evidence, 0, Traceback(), 1)


def _merged(occurrences: dict[Signature, Occurrence]) -> dict[Signature, Occurrence]:
    """An error repeated without its traceback is counted with the one that shows the phase."""
    merged = dict(occurrences)
    for general, plain in occurrences.items():
        if special := next((each for each in occurrences if each.like == general.id), None):
            merged[special].count += plain.count
            del merged[general]
    return merged


def _overrides(seen: Occurrence, job: FailedJob) -> list[SuggestedOverride]:
    """Those that are right under every release that the job may have run on."""
    if not (job.known and (name := seen.signature.overrides)):
        return []
    advisors = [Advisor(profile, values, seen, job.scan.rows, []) for profile, values in job.known.readings.items()]
    for advisor in advisors:
        (getattr(memory, name, None) or getattr(overrides, name))(advisor)
    first, *others = (advisor.overrides for advisor in advisors)
    agreed = (each for each in first if all(each.word in (same.word for same in other) for other in others))
    # A value that came from the log cannot be trusted to survive quoting.
    return list({each.key: each for each in agreed if not re.search(r"'.*'.*'|\\", each.word)}.values())


def _failure(seen: Occurrence, secrets: Secrets) -> LoggedFailure:
    return LoggedFailure(*_place(seen, secrets), seen.signature.id, secrets.starred(seen.signature.title), seen.count)


def _place(occurrence: Occurrence, secrets: Secrets) -> tuple[int, str, str | None]:
    frame = next(map(str, occurrence.traceback.inward), None)
    excerpt = _excerpt(occurrence.text, occurrence.column, secrets)
    return occurrence.line, excerpt, frame and _excerpt(frame, len(frame), secrets)


def _excerpt(text: str, column: int, secrets: Secrets) -> str:
    """Masked before it is cut, so that no secret is cut in two and then missed."""
    secrets.scan(text)
    start = 0 if column < _EXCERPT - 40 else column - _EXCERPT // 2
    piece = one_line(re.sub(r"\*{8,}", "********", secrets.starred(text)[start : start + _EXCERPT]))
    return ("…" if start else "") + piece.strip() + ("…" if start + _EXCERPT < len(text) else "")
