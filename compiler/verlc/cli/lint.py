"""`verlc lint`: will upstream run this as written?

Start-up time matters here, so the code for fixes and for reports in other formats loads only when it is needed.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import click

from verlc.cli.options import JobOptions, job_command
from verlc.cli.output import json_option, print_json
from verlc.cli.render import print_assumptions, print_diagnostics, print_patch
from verlc.cli.text import counted, say
from verlc.core.errors import InputError
from verlc.lint.registry import first_unknown
from verlc.lint.runner import LintRun, Selection, lint_inputs
from verlc.upstream.profiles import load_profile


def _codes(ctx: click.Context, parameter: click.Parameter, lists: tuple[str, ...]) -> tuple[str, ...] | None:
    if not lists:
        return None
    patterns = tuple(",".join(lists).replace(",", " ").split()) or ("",)
    if unknown := first_unknown(patterns):
        raise InputError(f"--{parameter.name}: there is no rule `{unknown[0]}`", unknown[1])
    return patterns


@job_command("lint")
@click.argument("inputs", nargs=-1, metavar="[INPUT]...")
@click.option("--fix", is_flag=True, help="Edit the files to make the safe fixes.")
@click.option("--unsafe-fixes", is_flag=True, help="Also make the fixes that guess what you meant.")
@click.option("--diff", is_flag=True, help="Print the fixes as a diff, and change nothing.")
@click.option("--select", metavar="CODES", multiple=True, callback=_codes, help="Report only these rules.")
@click.option("--ignore", metavar="CODES", multiple=True, callback=_codes, help="Do not report these rules.")
@click.option("--strict", is_flag=True, help="Exit with 1 on warnings too.")
@click.option("--only-jobs", is_flag=True, help="Skip named files that are excluded or are not jobs. For commit hooks.")
@click.option("-v", "--verbose", is_flag=True, help="Also show `info` diagnostics and every assumption.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "sarif", "github"]),
    default="text",
    help="The output format.",
)
@json_option
def command(
    inputs: tuple[str, ...],
    options: JobOptions,
    fix: bool,
    unsafe_fixes: bool,
    diff: bool,
    select: tuple[str, ...] | None,
    ignore: tuple[str, ...] | None,
    strict: bool,
    only_jobs: bool,
    verbose: bool,
    form: str,
    as_json: bool,
) -> None:
    """Find what would stop or silently change a job, without running it.

    INPUT is a launch script, an upstream YAML file, a SkyPilot task, or a folder to search for these. Without INPUT,
    the overrides after -- are checked on top of the release's defaults.
    """
    if options.profile:
        load_profile(options.profile)  # A wrong id is reported once, and not for each file.
    form = "json" if as_json else form
    lint = partial(lint_inputs, inputs, options.load, Selection(select, ignore or (), strict, only_jobs))
    run = _fixed(lint, unsafe_fixes, verbose, form if diff else None) if fix or diff else lint()
    if form == "text":
        _print_text(run, verbose, unsafe_fixes)
    else:
        _print_for_programs(run, form, verbose)
    print_diagnostics(run.unreadable, {}, err=True)
    sys.exit(InputError.exit_status if run.unreadable else int(run.fails))


def _fixed(lint: Callable[[], LintRun], unsafe: bool, verbose: bool, diff_form: str | None) -> LintRun:
    """Write the fixes and return what is left. With `diff_form`, print them and exit."""
    from verlc.lint.fix import files, fix_all
    from verlc.lint.report import FixDiff

    fixed = fix_all(lint, unsafe=unsafe, advice=verbose)
    run, faults = fixed.result, counted(fixed.count, "fault")
    if diff_form is None:
        files.write_files(fixed.texts, fixed.originals, "nothing was fixed", "see the fixes with --diff")
        if fixed.count:
            say(f"Fixed {faults} in {counted(len(fixed.texts), 'file')}.", err=True)
        return run
    diff = files.unified_diff(fixed.texts, fixed.originals, [job.secrets for job, _ in run.checked if job.secrets])
    if diff_form == "json":
        print_json(FixDiff(diff))
    else:
        print_patch(diff)
    say(f"Would fix {faults}.", err=True)
    print_diagnostics(run.unreadable, {}, err=True)
    sys.exit(InputError.exit_status if run.unreadable else int(bool(fixed.texts)))


def _print_for_programs(run: LintRun, form: str, verbose: bool) -> None:
    from verlc.cli import formats
    from verlc.lint.report import lint_report

    if form == "github":
        for line in formats.as_github([found for found in run.diagnostics if verbose or found.severity != "info"]):
            click.echo(line)
    else:
        print_json(lint_report(run) if form == "json" else formats.as_sarif(run, verbose))


def _print_text(run: LintRun, verbose: bool, unsafe: bool) -> None:
    fixable: Counter[str | None] = Counter()
    for job, diagnostics in run.checked:
        if shown := [found for found in diagnostics if verbose or found.severity != "info"]:
            from verlc.lint.fix import fix_kind

            print_diagnostics(shown, job.analysis.sources)
            fixable.update(fix_kind(found, job) for found in shown)
        if verbose or len(run.checked) == 1:
            print_assumptions(job.analysis.assumptions, verbose=verbose)
    if run.checked or not run.unreadable:
        say("\n".join([*_summary(run), *_fix_hint(fixable["safe"], fixable["unsafe"], unsafe)]))


def _summary(run: LintRun) -> Iterator[str]:
    jobs = [job for job, _ in run.checked]
    if not jobs:
        yield "Found no launch script or trainer config to check."
        return
    uses = Counter(f"{choice.profile.id}, {choice.reason}" for job in jobs for choice in job.choices)
    for use, files in uses.items():
        yield f"profile: {use}" + (f" ({counted(files, 'file')})" if len(uses) > 1 else "")
    counts = Counter(found.severity for found in run.diagnostics)
    found = " and ".join(counted(counts[kind], kind) for kind in ("error", "warning") if counts[kind])
    subject = counted(len(jobs), "file") if len(jobs) > 1 else jobs[0].input or "the overrides"
    if jobs[0].input is None and not any(launch.words for launch in jobs[0].analysis.launches):
        subject = "the profile's defaults, as no input was named; `verlc lint .` checks this folder"
    yield f"Found {found or 'no faults'} in {subject}."


def _fix_hint(safe: int, unsafe: int, includes_unsafe: bool) -> Iterator[str]:
    if safe + unsafe and (includes_unsafe or not safe):
        yield f"{safe + unsafe} fixable with `--fix --unsafe-fixes`."
    elif safe:
        yield f"{safe} fixable with `--fix`" + (f", and {unsafe} more with `--unsafe-fixes`." if unsafe else ".")
