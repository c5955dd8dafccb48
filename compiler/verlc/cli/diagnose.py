"""`verlc diagnose`: why a job failed, from its log."""

from __future__ import annotations

from dataclasses import replace

import click

from verlc.cli.options import JobOptions, job_command
from verlc.cli.output import json_option, print_json, printable
from verlc.core.errors import InputError, VerlcError


@job_command("diagnose")
@click.argument("log")
@click.option("--config", "input", metavar="INPUT", help="The job's script or YAML. Without it, the log's own echo.")
@json_option
def command(log: str, input: str | None, options: JobOptions, as_json: bool) -> None:
    """Find why a job failed, and the override that mends it.

    LOG is the job's output, plain or gzipped; `-` reads standard input.
    """
    from verlc.tools.diagnose import report, scan, settings, stream
    from verlc.upstream.profiles import load_profile

    # A mistake in the options should not wait for a gigabyte of log.
    job = options.load(input) if input or options.words else None
    try:
        if job:
            job.only_target()
    except VerlcError as error:
        raise InputError(error.message, error.remedy) from None
    if options.profile:
        load_profile(options.profile)

    source = stream.Log(log)
    found = scan.scan(source.windows())
    evidence = job and settings.from_job(job, "input", found, lambda name: replace(options, profile=name).load(input))
    if job and not evidence:
        click.echo(printable(f"warning: {input or 'the input'} gives no config; `verlc lint` says why"), err=True)
    document = report.document(log, found, evidence or settings.from_log(found, options.profile), source.cut_short)
    if as_json:
        print_json(document)
    else:
        click.echo("\n".join(label + printable(text) for label, text in report.text_lines(document)).rstrip())
