"""From a scanned log to its diagnosis: the root cause first, with its overrides."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from verlc.core.diagnostics import errors_in
from verlc.core.secrets import Secrets
from verlc.lint.errors import one_line
from verlc.tools.diagnose import memory, overrides
from verlc.tools.diagnose.advisor import Advisor, SuggestedOverride
from verlc.tools.diagnose.scan import LogScan, Occurrence
from verlc.tools.diagnose.settings import KnownSettings
from verlc.tools.diagnose.signatures import Signature

_UNRECOGNISED = Signature(
    id="unrecognised-exception",
    title="a process raised an exception that verlc does not know",
    cause="The failures below come from a process that has stopped, so this exception is the likely cause.",
    remedy="Read its traceback, above this line of the log.",
    source="",
)
_TIERS = ("cause", "symptom", "aftermath")
_EXCERPT = 220

FindingRole = Literal["root", "other", "outlived"]
_Seen = tuple[Signature, Occurrence]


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
class LastStep:
    step: int
    line: int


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
    job, readings = (known.job, known.readings) if known else (None, ())
    secrets = job.secrets if job else Secrets()
    for echoed in (*scan.exports, scan.command, scan.overrides):
        secrets.scan(echoed)
    for settings in readings:
        secrets.scan_variables(settings.values)

    def finding(role: FindingRole, seen: _Seen, consequences: list[_Seen]) -> Finding:
        signature, lint = seen[0], None
        suggested = [each for each in _overrides(seen, scan, known) if secrets.starred(each.word) == each.word]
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
    return Diagnosis(
        log=log,
        lines=scan.lines,
        cut_short=cut_short,
        finished=scan.finished,
        recognised=any(each.role == "root" for each in findings),
        findings=findings,
        last_exception=LastException(*_place(last, secrets), last.signature.id if last.signature else None)
        if last
        else None,
        last_step=LastStep(*scan.last_step) if scan.last_step else None,
        settings=SettingsOrigin(known.origin, [each.profile.id for each in readings]) if known else None,
    )


def _ranked(scan: LogScan) -> list[tuple[FindingRole, _Seen, list[_Seen]]]:
    """Each failure with its role and its consequences."""
    seen = _merged({signature: first for signature, first in scan.occurrences.items() if signature})
    order = sorted(seen.items(), key=lambda pair: (_TIERS.index(pair[0].tier), pair[1].line))
    outlived = _merged(scan.outlived)
    if scan.finished:
        # Workers log errors as they shut down. EasyR1 still has a checkpoint to save, so a real cause still counts.
        outlived = {signature: first for signature, first in order if signature.tier != "cause"} | outlived
        order = [pair for pair in order if pair[0].tier == "cause"]
    if order and (exception := scan.occurrences.get(None)):
        # Ray reports an actor's death before the exception that caused it.
        tier, line = order[0][0].tier, order[0][1].line
        if tier == "aftermath" or (tier == "symptom" and exception.line < line):
            order.insert(0, (_UNRECOGNISED, exception))
    following = sorted((pair for pair in order[1:] if pair[0].tier != "cause"), key=lambda pair: pair[1].line)
    ranked: list[tuple[FindingRole, _Seen, list[_Seen]]] = [("root", pair, following) for pair in order[:1]]
    ranked += [("other", pair, []) for pair in order[1:] if pair[0].tier == "cause"]
    return ranked + [("outlived", pair, []) for pair in outlived.items() if pair[0] not in dict(order)]


def _merged(occurrences: dict[Signature, Occurrence]) -> dict[Signature, Occurrence]:
    """An error repeated without its traceback is counted with the one whose traceback shows the phase."""
    merged = dict(occurrences)
    for general, plain in occurrences.items():
        if special := next((each for each in occurrences if each.like == general.id), None):
            merged[special].count += plain.count
            del merged[general]
    return merged


def _overrides(seen: _Seen, scan: LogScan, known: KnownSettings | None) -> list[SuggestedOverride]:
    """Those that are right under every release that the job may have run on."""
    signature, occurrence = seen
    if known is None or signature.overrides is None:
        return []
    suggest = getattr(memory, signature.overrides, None) or getattr(overrides, signature.overrides)
    first, *others = (list(suggest(Advisor(settings, occurrence, scan.rows))) for settings in known.readings)
    agreed = (each for each in first if all(each.word in (same.word for same in other) for other in others))
    # A value that came from the log cannot be trusted to survive quoting.
    return list({each.key: each for each in agreed if not re.search(r"'.*'.*'|\\", each.word)}.values())


def _failure(seen: _Seen, secrets: Secrets) -> LoggedFailure:
    signature, occurrence = seen
    return LoggedFailure(*_place(occurrence, secrets), signature.id, signature.title, occurrence.count)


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
