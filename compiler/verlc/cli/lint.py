"""`verlc lint`: will upstream run this as written?"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from verlc.cli.lint_report import print_report
from verlc.cli.options import JobOptions, job_command
from verlc.cli.output import counted, json_option, print_json
from verlc.cli.patches import print_patch, write_files
from verlc.cli.render import print_diagnostics
from verlc.core.errors import InputError
from verlc.lint.runner import Selection, Sweep, sweep

if TYPE_CHECKING:
    from verlc.lint.fix import Fixed


def _codes(ctx: click.Context, parameter: click.Parameter, lists: tuple[str, ...]) -> tuple[str, ...] | None:
    if not lists:
        return None
    from verlc.lint.codes import first_unknown

    patterns = tuple(",".join(lists).replace(",", " ").split()) or ("",)
    if unknown := first_unknown(patterns):
        raise InputError(f"--{parameter.name}: there is no rule `{unknown[0]}`", unknown[1])
    return patterns


@job_command("lint")
@click.argument("inputs", nargs=-1, metavar="[INPUT]...")
@click.option("--fix", is_flag=True, help="Make the safe fixes in the files.")
@click.option("--unsafe-fixes", is_flag=True, help="Include the fixes that rest on a guess at what you meant.")
@click.option("--diff", is_flag=True, help="Print the fixes as a diff, and change nothing.")
@click.option("--select", metavar="CODES", multiple=True, callback=_codes, help="Report only these rules.")
@click.option("--ignore", metavar="CODES", multiple=True, callback=_codes, help="Leave these rules out.")
@click.option("--strict", is_flag=True, help="Exit with 1 on warnings too.")
@click.option(
    "--only-jobs", is_flag=True, help="Pass over named files that a search of the folder would, as hooks need."
)
@click.option("-v", "--verbose", is_flag=True, help="Also show advice and every assumption.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "sarif", "github"]),
    default="text",
    help="The report's form.",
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

    INPUT is a launch script, an upstream YAML, a SkyPilot task or a folder to search for them. Without one, the words
    after -- are checked against the profile's defaults.
    """
    from verlc.upstream.profiles import load_profile

    if options.profile:
        # A wrong id is one mistake, and no file's fault.
        load_profile(options.profile)
    form = "json" if as_json else form
    selection = Selection(select, ignore or (), strict, only_jobs)
    if fix or diff:
        from verlc.lint.fix import fix_all

        fixed = fix_all(lambda: sweep(inputs, options.load, selection), unsafe=unsafe_fixes, advice=verbose)
        if diff:
            _print_diff(fixed, as_json=form == "json")
            sys.exit(InputError.exit_status if fixed.result.unreadable else int(bool(fixed.texts)))
        _write(fixed)
        result = fixed.result
    else:
        result = sweep(inputs, options.load, selection)
    if form == "text":
        print_report(result, verbose, unsafe_fixes)
    else:
        _print_for_machines(result, form, verbose)
    print_diagnostics(result.unreadable, {}, err=True)
    sys.exit(InputError.exit_status if result.unreadable else int(result.fails))


def _write(fixed: Fixed) -> None:
    write_files(fixed.texts, fixed.originals, "nothing was fixed", "see the fixes with --diff")
    if fixed.count:
        click.echo(f"Fixed {counted(fixed.count, 'fault')} in {counted(len(fixed.texts), 'file')}.", err=True)


def _print_diff(fixed: Fixed, as_json: bool) -> None:
    from verlc.lint.fix.diff import unified_diff

    secrets = [job.secrets for job, _ in fixed.result.checked if job.secrets]
    diff = "".join(unified_diff(fixed.originals[path], text, secrets) for path, text in fixed.texts.items())
    if as_json:
        print_json({"diff": diff})
    else:
        print_patch(diff)
    click.echo(f"Would fix {counted(fixed.count, 'fault')}.", err=True)
    print_diagnostics(fixed.result.unreadable, {}, err=True)


def _print_for_machines(result: Sweep, form: str, verbose: bool) -> None:
    from verlc.cli import formats

    if form == "github":
        shown = [found for found in result.diagnostics if verbose or found.severity != "info"]
        for line in formats.as_github(shown):
            click.echo(line)
    else:
        print_json(formats.as_json(result) if form == "json" else formats.as_sarif(result, verbose))
