"""`verlc diagnose`: why a job failed, from its log."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

import click

from verlc.cli.options import JobOptions, JobVerb, option
from verlc.cli.output import bold, labelled, printable, say, show_page
from verlc.core.errors import InputError, VerlcError
from verlc.core.results import jsonable
from verlc.frontend.overrides import format_value
from verlc.lint.errors import shown
from verlc.tools.diagnose import settings
from verlc.tools.diagnose.diagnosis import Diagnosis, Finding, LoggedFailure, LogPlace, diagnose
from verlc.tools.diagnose.scan import scan
from verlc.tools.diagnose.stream import Log
from verlc.upstream.profiles import load_profile

_ROLES = {"root": "cause", "other": "also", "outlived": "outlived"}
_ORIGINS = {
    "input": "your input",
    "printed-config": "the config that the log prints",
    "command": "the command that the log echoes",
    "overrides": "the overrides that Hydra lists in the log",
}


@click.command("diagnose", cls=JobVerb)
@click.argument("log")
@option("--config INPUT", "The job's script or YAML. By default, read from the log.", name="input")
def command(log: str, input: str | None, options: JobOptions) -> None:
    """Find why a job failed, and the overrides that fix it.

    LOG is the job's output, plain or gzipped; `-` reads standard input.
    """
    # A mistake in the options should not wait for a gigabyte of log.
    job = options.load(input) if input or options.words else None
    try:
        if job:
            job.only_target()
    except VerlcError as error:
        raise InputError(error.message, error.remedy) from None
    if options.profile:
        load_profile(options.profile)

    source = Log(log)
    found = scan(source.windows())
    known = job and settings.from_job(job, "input", found, lambda name: replace(options, profile=name).load(input))
    if job and not known:
        say(f"warning: {input or 'the input'} gives no config; `verlc lint` says why", err=True)
    known = known or settings.from_log(found, options.profile)
    result = diagnose(log, found, known, profile=options.profile, cut_short=source.cut_short)
    show_page(result, ["\n".join(text_lines(result)).rstrip()])


def text_lines(result: Diagnosis) -> Iterator[str]:
    name, last = "stdin" if result.log == "-" else result.log, result.last_exception
    live = [finding for finding in result.findings if finding.role != "outlived"]
    for finding in live:
        yield from (*_finding_lines(finding, name), "")
    if not live:
        yield bold("nothing recognised", "yellow") + printable(f" in {name}, read to line {result.lines:,}")
    if last and not last.id and all(last.excerpt != finding.excerpt for finding in live):
        yield labelled("last exception", f"{name}:{last.line}", "yellow")
        yield from _quoted(last)
    elif not live and result.lines and not result.finished:
        yield "No exception ends it. If the job hangs, `ray status` shows what it waits for, and `ray stack` where."
        yield "If it vanished, look at `dmesg` and the scheduler's record, and see that the log has standard error."
    for finding in result.findings[len(live) :]:
        if live or result.finished:
            yield bold("outlived", "cyan") + _summary(finding, name)
        else:
            # Standard error may have been put before standard output, so this can still be the cause.
            yield from _finding_lines(finding, name)
    yield from (labelled("note", note, "cyan") for note in _notes(result, live))


def _finding_lines(finding: Finding, name: str) -> Iterator[str]:
    yield bold(_ROLES[finding.role], "red") + printable(f"[{finding.id}]: {finding.title}")
    yield printable(f"  --> {_where(finding, name)}")
    yield from _quoted(finding)
    yield labelled("  why", finding.cause.partition("\n")[0], "cyan")
    if finding.keys:
        yield bold("  settings", "cyan") + ":"
    for key in finding.keys:
        yield printable(f"    {key}={shown(jsonable(finding.values[key]))}" if key in finding.values else f"    {key}")
    yield labelled("  help", finding.help, "cyan")
    if finding.overrides:
        yield bold("  try", "green") + ", from the top:"
    for each in finding.overrides:
        yield printable(f"    {shlex.quote(each.word)}  # now {format_value(jsonable(each.current))}; {each.reason}")
    for error in finding.lint or ():
        if error.message != finding.title:
            advice = "; ".join(filter(None, [error.message, error.help]))
            yield bold("  lint", "green") + printable(f"[{error.code}]: {advice}")
    if finding.lint is not None:
        yield labelled("  next time", "`verlc lint SCRIPT` checks the config before the job is queued", "cyan")
    yield from (bold("  effect", "yellow") + _summary(effect, name) for effect in finding.consequences)


def _notes(result: Diagnosis, live: list[Finding]) -> Iterator[str]:
    if step := result.last_step:
        yield f"the last step logged is {step.step}, at line {step.line}"
    if result.finished:
        yield "training reached its final validation"
    if result.cut_short:
        yield "the compressed data ends early, so the end of the log is missing"
    if not any(finding.tunable or finding.lint or finding.keys for finding in live):
        return
    if not (origin := result.settings):
        yield "the job's settings are not known; add `--config SCRIPT` to get their values and overrides"
    elif len(origin.profiles) > 1:
        yield f"settings are from {_ORIGINS[origin.from_]}, which fits {len(origin.profiles)} releases"
        yield "only overrides that suit them all are shown; `--profile` names the release"
    else:
        yield f"settings are from {_ORIGINS[origin.from_]}, read as {origin.profiles[0]}"


def _quoted(place: LogPlace) -> list[str]:
    return [f"   | {place.excerpt}", *([f"   | raised in {place.frame}"] if place.frame else [])]


def _summary(failure: LoggedFailure, name: str) -> str:
    return printable(f"[{failure.id}]: {failure.title} ({_where(failure, name)})")


def _where(failure: LoggedFailure, name: str) -> str:
    return f"{name}:{failure.line}" + (f", {failure.count:,} times" if failure.count > 1 else "")
