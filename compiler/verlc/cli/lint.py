"""`verlc lint`: will upstream run this as written?"""

from __future__ import annotations

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verlc.cli.options import JobOptions, job_command
from verlc.cli.output import counted, json_option, print_json, printable
from verlc.cli.render import assumption_json, diagnostic_json, print_assumptions, print_diagnostics
from verlc.diagnostics import Diagnostic, Rule
from verlc.discover import scripts_in
from verlc.errors import InputError
from verlc.source import Position

if TYPE_CHECKING:
    from verlc.job import Job

UNREADABLE = Rule("unreadable-input", "error", "The file is missing, is not text, or is past one of the limits.")


@job_command("lint")
@click.argument("inputs", nargs=-1, metavar="[INPUT]...")
@click.option("--strict", is_flag=True, help="Exit with 1 on warnings too.")
@click.option("-v", "--verbose", is_flag=True, help="Also show advice and every assumption.")
@json_option
def command(inputs: tuple[str, ...], options: JobOptions, strict: bool, verbose: bool, as_json: bool) -> None:
    """Find what would stop upstream, without running anything.

    INPUT is a launch script, an upstream YAML or a folder of scripts. Without one, the words after -- are checked
    against the profile's defaults.
    """
    jobs, unreadable = _load(inputs, options)
    diagnostics = [*unreadable, *(found for job in jobs for found in job.diagnostics)]
    if as_json:
        found_json = [diagnostic_json(found, job.reading.sources) for job in jobs for found in job.diagnostics]
        print_json(
            {"diagnostics": [*map(diagnostic_json, unreadable), *found_json], "inputs": list(map(_input_json, jobs))}
        )
    else:
        for job in jobs:
            print_diagnostics([d for d in job.diagnostics if verbose or d.severity != "info"], job.reading.sources)
            if verbose or len(jobs) == 1:
                print_assumptions(job.reading.assumptions, verbose=verbose)
        if jobs or not unreadable:
            click.echo(printable(_summary(jobs, diagnostics)))
    print_diagnostics(unreadable, {}, err=True)
    failing = ("error", "warning") if strict else ("error",)
    sys.exit(InputError.exit_status if unreadable else int(any(d.severity in failing for d in diagnostics)))


def _load(inputs: tuple[str, ...], options: JobOptions) -> tuple[list[Job], list[Diagnostic]]:
    """One bad file does not keep the others from being checked."""
    from verlc.profiles import load_profile

    if options.profile:
        load_profile(options.profile)
    if not inputs:
        return [options.load(None)], []
    named = {name for name in inputs if not Path(name).is_dir()}
    jobs, unreadable = [], []
    for path in dict.fromkeys(path for name in inputs for path in ([name] if name in named else scripts_in(name))):
        try:
            job = options.load(path)
        except InputError as error:
            unreadable.append(UNREADABLE.at(Position(path, 1, 1), error.message, help=error.remedy))
            continue
        if path in named or [found.code for found in job.diagnostics] != ["no-launch"]:
            jobs.append(job)
    return jobs, unreadable


def _input_json(job: Job) -> dict[str, Any]:
    choices = dict.fromkeys(target.choice for target in job.targets if target.choice)
    return {
        "file": job.input,
        "profiles": [{"id": choice.profile.id, "reason": choice.reason} for choice in choices],
        "assumptions": list(map(assumption_json, job.reading.assumptions)),
    }


def _summary(jobs: list[Job], diagnostics: list[Diagnostic]) -> str:
    if not jobs:
        return "Found no launch script to check."
    counts = Counter(found.severity for found in diagnostics)
    found = " and ".join(counted(counts[kind], kind) for kind in ("error", "warning") if counts[kind])
    subject = counted(len(jobs), "file") if len(jobs) > 1 else jobs[0].input or "the overrides"
    reasons = {t.choice.profile.id: t.choice.reason for job in jobs for t in job.targets if t.choice}
    against = " and ".join(f"{profile} ({reason})" for profile, reason in reasons.items())
    return f"Found {found or 'no faults'} in {subject}{against and f', checked against {against}'}."
