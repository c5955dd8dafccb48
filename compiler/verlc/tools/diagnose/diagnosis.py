"""From a scanned log to its diagnosis: the root cause first, with its overrides."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from verlc.core.diagnostics import errors_in
from verlc.core.secrets import Secrets
from verlc.core.text import one_line
from verlc.tools.diagnose import memory, overrides
from verlc.tools.diagnose.advisor import Advisor, SuggestedOverride
from verlc.tools.diagnose.scan import LastStep, LogScan, Occurrence
from verlc.tools.diagnose.settings import KnownSettings, Readings
from verlc.tools.diagnose.signatures import UNRECOGNISED, Signature

_TIERS = ("cause", "symptom", "aftermath")
_EXCERPT = 220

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


@dataclass(frozen=True)
class Finding(LoggedFailure):
    role: FindingRole
    """`root` is the likely cause, `other` another cause, and `outlived` an error after which the job went on."""
    cause: str
    help: str
    overrides: list[SuggestedOverride]
    """The most likely to help comes first."""
    tunable: bool
    """Whether this kind of failure can have overrides."""
    lint: list[LintError] | None
    """The first errors that `lint` finds in the job. Null if `lint` cannot find this kind of failure."""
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
    """Whether there is a finding with the role `root`."""
    findings: list[Finding]
    last_exception: LastException | None
    last_step: LastStep | None
    settings: SettingsOrigin | None
    """Where the job's settings were read from, and the releases that they fit."""


def diagnose(log: str, scan: LogScan, known: KnownSettings | None, *, cut_short: bool = False) -> Diagnosis:
    job, readings = (known.job, known.readings) if known else (None, {})
    secrets = job.secrets if job else Secrets()
    for echoed in (*scan.exports, scan.command, scan.overrides):
        secrets.scan(echoed)
    for values in readings.values():
        secrets.scan_variables(values)

    def finding(role: FindingRole, seen: Occurrence, consequences: Sequence[Occurrence]) -> Finding:
        signature, lint = seen.signature, None
        suggested = [each for each in _overrides(seen, scan, readings) if secrets.starred(each.word) == each.word]
        failure = _failure(seen, secrets)
        if signature.lint and role != "outlived":
            errors = errors_in(job.diagnostics)[:3] if job else []
            lint = [LintError(e.code, secrets.starred(e.message), e.help and secrets.starred(e.help)) for e in errors]
        return Finding(
            **vars(failure),
            role=role,
            cause=signature.cause,
            help=signature.remedy,
            overrides=[replace(each, current=secrets.mask_value(each.current)) for each in suggested],
            tunable=signature.overrides is not None,
            lint=lint,
            source=signature.source or None,
            consequences=[_failure(each, secrets) for each in consequences],
        )

    findings, last = [finding(*each) for each in _ranked(scan)], scan.last_exception
    last_id = last.signature.id if last and last.signature is not UNRECOGNISED else None
    return Diagnosis(
        log=log,
        lines=scan.lines,
        cut_short=cut_short,
        finished=scan.finished,
        recognised=any(each.role == "root" for each in findings),
        findings=findings,
        last_exception=LastException(*_place(last, secrets), last_id) if last else None,
        last_step=scan.last_step,
        settings=SettingsOrigin(known.origin, [profile.id for profile in readings]) if known else None,
    )


def _ranked(scan: LogScan) -> Iterator[tuple[FindingRole, Occurrence, list[Occurrence]]]:
    """Each failure with its role and its consequences."""
    order = sorted(_merged(scan.occurrences).values(), key=lambda each: (_TIERS.index(each.signature.tier), each.line))
    outlived = _merged(scan.outlived)
    if scan.finished:
        # Workers log errors as they shut down. EasyR1 still has a checkpoint to save, so a real cause still counts.
        outlived = {each.signature: each for each in order if each.signature.tier != "cause"} | outlived
        order = [each for each in order if each.signature.tier == "cause"]
    if order and (exception := scan.occurrences.get(UNRECOGNISED)):
        # Ray reports an actor's death before the exception that caused it.
        tier = order[0].signature.tier
        if tier == "aftermath" or (tier == "symptom" and exception.line < order[0].line):
            order.insert(0, exception)
    following = sorted((each for each in order[1:] if each.signature.tier != "cause"), key=lambda each: each.line)
    yield from (("root", each, following) for each in order[:1])
    yield from (("other", each, []) for each in order[1:] if each.signature.tier == "cause")
    fatal = {each.signature for each in order}
    yield from (("outlived", each, []) for each in outlived.values() if each.signature not in fatal)


def _merged(occurrences: dict[Signature, Occurrence]) -> dict[Signature, Occurrence]:
    """The recognised ones. An error repeated without its traceback is counted with the one that shows the phase."""
    merged = {signature: first for signature, first in occurrences.items() if signature is not UNRECOGNISED}
    for general, plain in occurrences.items():
        if special := next((each for each in occurrences if each.like == general.id), None):
            merged[special].count += plain.count
            del merged[general]
    return merged


def _overrides(seen: Occurrence, scan: LogScan, readings: Readings) -> list[SuggestedOverride]:
    """Those that are right under every release that the job may have run on."""
    if not (readings and (name := seen.signature.overrides)):
        return []
    advisors = [Advisor(profile, values, seen, scan.rows, []) for profile, values in readings.items()]
    for advisor in advisors:
        (getattr(memory, name, None) or getattr(overrides, name))(advisor)
    first, *others = (advisor.overrides for advisor in advisors)
    agreed = (each for each in first if all(each.word in (same.word for same in other) for other in others))
    # A value that came from the log cannot be trusted to survive quoting.
    return list({each.key: each for each in agreed if not re.search(r"'.*'.*'|\\", each.word)}.values())


def _failure(seen: Occurrence, secrets: Secrets) -> LoggedFailure:
    return LoggedFailure(*_place(seen, secrets), seen.signature.id, seen.signature.title, seen.count)


def _place(occurrence: Occurrence, secrets: Secrets) -> tuple[int, str, str | None]:
    frame = next((frame for frame in reversed(occurrence.frames[:-1]) if not frame.startswith("ray:")), None)
    excerpt = _excerpt(occurrence.text, occurrence.column, secrets)
    return occurrence.line, excerpt, frame and _excerpt(frame, len(frame), secrets)


def _excerpt(text: str, column: int, secrets: Secrets) -> str:
    """Masked before it is cut, so that no secret is cut in two and then missed."""
    secrets.scan(text)
    start = 0 if column < _EXCERPT - 40 else column - _EXCERPT // 2
    piece = one_line(re.sub(r"\*{8,}", "********", secrets.starred(text)[start : start + _EXCERPT]))
    return ("…" if start else "") + piece.strip() + ("…" if start + _EXCERPT < len(text) else "")
