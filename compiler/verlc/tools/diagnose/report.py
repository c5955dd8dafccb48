"""The diagnosis as one JSON document, and that document as text."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from typing import Any

import click

from verlc.core.secrets import Secrets
from verlc.tools.diagnose.findings import Finding, findings
from verlc.tools.diagnose.scan import Scan, Sighting
from verlc.tools.diagnose.settings import Evidence
from verlc.tools.diagnose.signatures import Signature
from verlc.tools.diagnose.tuner import Override, spelled

_EXCERPT = 220
_ROLES = {"root": "cause", "other": "also", "outlived": "outlived"}
_ORIGINS = {
    "input": "your input",
    "printed-config": "the config that the log prints",
    "command": "the command that the log echoes",
    "overrides": "the overrides that Hydra lists in the log",
}


def document(name: str, found: Scan, evidence: Evidence | None, cut_short: bool) -> dict[str, Any]:
    secrets = evidence.job.secrets if evidence and evidence.job else Secrets()
    for echoed in (*found.exports, found.command, found.overrides):
        secrets.scan(echoed)
    for settings in evidence.readings if evidence else ():
        secrets.scan_variables(settings.values)
    results, last = findings(found, evidence), found.last_exception
    return {
        "log": name,
        "lines": found.lines,
        "cut_short": cut_short,
        "finished": found.finished,
        "recognised": any(finding.role == "root" for finding in results),
        "findings": [_finding(finding, evidence, secrets) for finding in results],
        "last_exception": last and {"id": last.signature and last.signature.id, **_place(last, secrets)},
        "last_step": found.last_step and {"step": found.step, "line": found.last_step.line},
        "settings": evidence and {"from": evidence.origin, "profiles": [each.profile.id for each in evidence.readings]},
    }


def _finding(finding: Finding, evidence: Evidence | None, secrets: Secrets) -> dict[str, Any]:
    signature = finding.signature
    overrides = [each for each in finding.overrides if secrets.blot(each.word) == each.word]
    is_lintable = signature.lint and finding.role != "outlived"
    return {
        **_sighted(signature, finding.sighting, secrets),
        "role": finding.role,
        "cause": signature.cause,
        "help": signature.remedy,
        "overrides": [_override(each, secrets) for each in overrides],
        "tunable": signature.mend is not None,
        "lint": _lint(evidence, secrets) if is_lintable else None,
        "source": signature.source or None,
        "consequences": [_sighted(*pair, secrets) for pair in finding.consequences],
    }


def _override(override: Override, secrets: Secrets) -> dict[str, Any]:
    key, value, current, reason, _ = override
    return {"key": key, "value": value, "current": secrets.mask_value(current), "word": override.word, "reason": reason}


def _lint(evidence: Evidence | None, secrets: Secrets) -> list[dict[str, Any]]:
    errors = (
        [each for each in evidence.job.diagnostics if each.severity == "error"] if evidence and evidence.job else []
    )
    return [
        {"code": each.code, "message": secrets.blot(each.message), "help": each.help and secrets.blot(each.help)}
        for each in errors[:3]
    ]


def _sighted(signature: Signature, sighting: Sighting, secrets: Secrets) -> dict[str, Any]:
    return {"id": signature.id, "title": signature.title, **_place(sighting, secrets), "count": sighting.count}


def _place(sighting: Sighting, secrets: Secrets) -> dict[str, Any]:
    frame = next((frame for frame in reversed(sighting.frames[:-1]) if not frame.startswith("ray:")), None)
    return {
        "line": sighting.line,
        "excerpt": _excerpt(sighting.text, sighting.column, secrets),
        "frame": frame and _excerpt(frame, len(frame), secrets),
    }


def _excerpt(text: str, column: int, secrets: Secrets) -> str:
    """Masked before it is cut, so that no secret is cut in two and then missed."""
    secrets.scan(text)
    start = 0 if column < _EXCERPT - 40 else column - _EXCERPT // 2
    piece = re.sub(r"\*{8,}", "********", secrets.blot(text)[start : start + _EXCERPT])
    piece = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in piece)
    return ("…" if start else "") + piece.strip() + ("…" if start + _EXCERPT < len(text) else "")


def text_lines(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each line as a styled label of verlc's own, and text that may hold the user's."""
    name = "stdin" if report["log"] == "-" else report["log"]
    live = [finding for finding in report["findings"] if finding["role"] != "outlived"]
    for finding in live:
        yield from _finding_lines(finding, name)
        yield "", ""
    last = report["last_exception"]
    if not live:
        yield _label("nothing recognised", "yellow"), f" in {name}, read to line {report['lines']:,}"
    if last and not last["id"] and all(last["excerpt"] != finding["excerpt"] for finding in live):
        yield _label("last exception", "yellow"), f": {name}:{last['line']}"
        yield from _quoted(last)
    elif not live and report["lines"] and not report["finished"]:
        yield "", "No exception ends it. If the job hangs, `ray status` shows what it waits for, and `ray stack` where."
        yield "", "If it vanished, look at `dmesg` and the scheduler's record, and see that the log has standard error."
    for finding in report["findings"][len(live) :]:
        if live or report["finished"]:
            yield _label("outlived", "cyan"), f"[{finding['id']}]: {finding['title']} ({_where(finding, name)})"
        else:
            # Standard error may have been put before standard output, so this can still be the cause.
            yield from _finding_lines(finding, name)
    for note in _notes(report, live):
        yield _label("note", "cyan"), f": {note}"


def _finding_lines(finding: dict[str, Any], name: str) -> Iterator[tuple[str, str]]:
    yield _label(_ROLES[finding["role"]], "red"), f"[{finding['id']}]: {finding['title']}"
    yield "", f"  --> {_where(finding, name)}"
    yield from _quoted(finding)
    yield _label("  why", "cyan"), f": {finding['cause']}"
    yield _label("  help", "cyan"), f": {finding['help']}"
    if finding["overrides"]:
        yield _label("  try", "green"), ", from the top:"
    for each in finding["overrides"]:
        yield "", f"    {shlex.quote(each['word'])}  # now {spelled(each['current'])}; {each['reason']}"
    for each in finding["lint"] or ():
        yield _label("  lint", "green"), f"[{each['code']}]: {'; '.join(filter(None, [each['message'], each['help']]))}"
    if finding["lint"] is not None:
        yield _label("  next time", "cyan"), ": `verlc lint SCRIPT` checks the config before the job is queued"
    for each in finding["consequences"]:
        yield _label("  effect", "yellow"), f"[{each['id']}]: {each['title']} ({_where(each, name)})"


def _notes(report: dict[str, Any], live: list[dict[str, Any]]) -> Iterator[str]:
    if step := report["last_step"]:
        yield f"the last step logged is {step['step']}, at line {step['line']}"
    if report["finished"]:
        yield "training reached its final validation"
    if report["cut_short"]:
        yield "the compressed data breaks off, so the end of the log is missing"
    if not any(finding["tunable"] or finding["lint"] for finding in live):
        return
    if not (settings := report["settings"]):
        yield "the job's settings are not known; add `--config SCRIPT` to get overrides with values"
    elif len(names := settings["profiles"]) > 1:
        yield f"settings are from {_ORIGINS[settings['from']]}, which fits {len(names)} releases"
        yield "only overrides that suit them all are shown; `--profile` names the release"
    else:
        yield f"settings are from {_ORIGINS[settings['from']]}, read as {names[0]}"


def _quoted(place: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "", f"   | {place['excerpt']}"
    if place["frame"]:
        yield "", f"   | raised in {place['frame']}"


def _where(entry: dict[str, Any], name: str) -> str:
    return f"{name}:{entry['line']}" + (f", {entry['count']:,} times" if entry["count"] > 1 else "")


def _label(text: str, colour: str) -> str:
    return click.style(text, fg=colour, bold=True)
