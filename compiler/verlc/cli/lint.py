"""`verlc lint`: will upstream run this as written?"""

from __future__ import annotations

import sys
from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from verlc.cli.options import JobOptions, job_command
from verlc.cli.output import counted, json_option, print_json, printable
from verlc.cli.render import assumption_json, diagnostic_json, print_assumptions, print_diagnostics
from verlc.errors import InputError
from verlc.sweep import Sweep, sweep

if TYPE_CHECKING:
    from verlc.detect import Choice
    from verlc.job import Job


@job_command("lint")
@click.argument("inputs", nargs=-1, metavar="[INPUT]...")
@click.option("--strict", is_flag=True, help="Exit with 1 on warnings too.")
@click.option("-v", "--verbose", is_flag=True, help="Also show advice and every assumption.")
@json_option
def command(inputs: tuple[str, ...], options: JobOptions, strict: bool, verbose: bool, as_json: bool) -> None:
    """Find what would stop upstream, without running anything.

    INPUT is a launch script, an upstream YAML, a SkyPilot task or a folder to search for them. Without one, the words
    after -- are checked against the profile's defaults.
    """
    from verlc.profiles import load_profile

    if options.profile:
        # A wrong id is one mistake, and no file's fault.
        load_profile(options.profile)
    result = sweep(inputs, options.load)
    if as_json:
        print_json(_report_json(result))
    else:
        for job, diagnostics in result.checked:
            print_diagnostics([d for d in diagnostics if verbose or d.severity != "info"], job.reading.sources)
            if verbose or len(result.checked) == 1:
                print_assumptions(job.reading.assumptions, verbose=verbose)
        if result.checked or not result.unreadable:
            click.echo(printable(_summary(result)))
    print_diagnostics(result.unreadable, {}, err=True)
    failing = ("error", "warning") if strict else ("error",)
    fails = any(found.severity in failing for found in result.diagnostics)
    sys.exit(InputError.exit_status if result.unreadable else int(fails))


def _report_json(result: Sweep) -> dict[str, Any]:
    found = (diagnostic_json(each, job.reading.sources) for job, diagnostics in result.checked for each in diagnostics)
    inputs = [
        {
            "file": job.input,
            "profiles": [{"id": c.profile.id, "reason": c.reason, "guessed": c.guessed} for c in _choices(job)],
            "assumptions": list(map(assumption_json, job.reading.assumptions)),
        }
        for job, _ in result.checked
    ]
    return {"diagnostics": [*map(diagnostic_json, result.unreadable), *found], "inputs": inputs}


def _choices(job: Job) -> list[Choice]:
    return list(dict.fromkeys(target.choice for target in job.targets if target.choice))


def _summary(result: Sweep) -> str:
    jobs = [job for job, _ in result.checked]
    if not jobs:
        return "Found no launch script or trainer config to check."
    counts = Counter(found.severity for found in result.diagnostics)
    found = " and ".join(counted(counts[kind], kind) for kind in ("error", "warning") if counts[kind])
    subject = counted(len(jobs), "file") if len(jobs) > 1 else jobs[0].input or "the overrides"
    uses = Counter(f"{choice.profile.id}, {choice.reason}" for job in jobs for choice in _choices(job))
    profiles = (f"profile: {use}" + (f" ({counted(n, 'file')})" if len(uses) > 1 else "") for use, n in uses.items())
    return "\n".join([*profiles, f"Found {found or 'no faults'} in {subject}."])
