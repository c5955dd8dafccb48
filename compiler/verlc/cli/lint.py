"""`verlc lint`: will upstream run this as written?

Start-up time matters here, so the code for fixes and for reports in other formats loads only when it is needed.
"""

import atexit
import gc
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import click

from verlc.cli.lint_summary import summary
from verlc.cli.options import JobOptions, JobVerb, flag, option
from verlc.cli.output import print_json, say, wants_json
from verlc.cli.render import print_assumptions, print_diagnostics, print_patch, without_info
from verlc.core.errors import InputError
from verlc.core.text import counted
from verlc.lint.registry import first_unknown
from verlc.lint.runner import LintRun, Selection, lint_inputs
from verlc.upstream.profiles import load_profile


def _codes(ctx: click.Context, parameter: click.Parameter, lists: tuple[str, ...]) -> tuple[str, ...] | None:
    if not lists:
        return None if parameter.name == "select" else ()  # Only None leaves the project's own `select` in force.
    patterns = tuple(",".join(lists).replace(",", " ").split()) or ("",)
    if unknown := first_unknown(patterns):
        raise InputError(f"--{parameter.name}: there is no rule `{unknown[0]}`", unknown[1])
    return patterns


@click.command("lint", cls=JobVerb)
@click.argument("inputs", nargs=-1, metavar="[INPUT]...")
@flag("--fix", "Edit the files to make the safe fixes.")
@flag("--unsafe-fixes", "Also make the fixes that guess what you meant.")
@flag("--diff", "Print the fixes as a diff, and change nothing.")
@option("--select CODES", "Report only these rules.", multiple=True, callback=_codes)
@option("--ignore CODES", "Do not report these rules.", multiple=True, callback=_codes)
@flag("--strict", "Exit with 1 on warnings too, such as a launch that went unchecked.")
@flag("--write-baseline", "Record today's findings, so that later runs report only new ones.")
@flag("--no-baseline", "Also report the findings that the baseline records.")
@flag("--upstream-examples", "In a folder, also check upstream's unchanged examples.")
@flag("--only-jobs", "Skip named files that are excluded or are not jobs. For commit hooks.")
@flag("-v --verbose", "Also show `info` diagnostics and every assumption.")
@option("--format", "The output format.", click.Choice(["text", "json", "sarif", "github"]), default="text")
def command(
    inputs: tuple[str, ...],
    options: JobOptions,
    fix: bool,
    unsafe_fixes: bool,
    diff: bool,
    write_baseline: bool,
    verbose: bool,
    format: str,
    **selection: Any,
) -> None:
    """Find what would stop or silently change a job, without running it.

    INPUT is a launch script, an upstream YAML file, a scheduler's YAML, Python that starts a trainer, a Makefile, a
    Dockerfile, or a folder to search for these. Without INPUT, the overrides after -- are checked on top
    of the release's defaults.
    """
    atexit.register(gc.freeze)  # Nothing that lint makes needs the last collection, which takes a tenth of the run.
    if options.profile:
        load_profile(options.profile)  # A wrong id is reported once, and not for each file.
    form = "json" if wants_json() else format
    if write_baseline:
        if fix or diff or options.words or options.launch_number or selection["only_jobs"]:
            others = "--fix, --diff, --launch, --only-jobs or words after `--`"
            raise InputError(f"--write-baseline records whole files as they are, so it takes no {others}")
        _write_baseline(inputs or (".",), options, Selection(**selection)._replace(no_baseline=True), form)
    lint = partial(lint_inputs, inputs, options.load, Selection(**selection))
    run = _fixed(lint, unsafe_fixes, verbose, form if diff else None) if fix or diff else lint()
    run.merge_causes()
    if form == "text":
        _print_text(run, verbose, unsafe_fixes)
    else:
        _print_for_programs(run, form, verbose)
    print_diagnostics(run.unreadable, {}, err=True)
    sys.exit(InputError.exit_status if run.unreadable else int(run.fails))


def _write_baseline(inputs: tuple[str, ...], options: JobOptions, selection: Selection, form: str) -> NoReturn:
    from verlc.lint.accepting import accept_findings

    run = lint_inputs(inputs, options.load, selection)
    written = accept_findings(run, inputs)
    run.merge_causes()
    if form == "json":
        print_json(written)
    else:
        lines = (f"Recorded {counted(each.findings, 'finding')} in {each.file}." for each in written.baselines)
        say("\n".join([*summary(run, verbose=False), *lines]))
    sys.exit(0)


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
        for line in formats.as_github(without_info(run.diagnostics, verbose)):
            click.echo(line)
    else:
        print_json(lint_report(run) if form == "json" else formats.as_sarif(run, verbose))


def _print_text(run: LintRun, verbose: bool, unsafe: bool) -> None:
    fixable: Counter[str | None] = Counter()
    for job, diagnostics in run.checked:
        if shown := without_info(diagnostics, verbose):
            from verlc.lint.fix import fix_kind

            print_diagnostics(shown, job.analysis.sources)
            fixable.update(fix_kind(found, job) for found in shown)
        if verbose or len(run.checked) == 1:
            print_assumptions(job.analysis.assumptions, verbose=verbose)
    if run.checked or run.upstream_examples or not run.unreadable:
        say("\n".join([*summary(run, verbose), *_fix_hint(fixable["safe"], fixable["unsafe"], unsafe)]))


def _fix_hint(safe: int, unsafe: int, includes_unsafe: bool) -> Iterator[str]:
    if safe + unsafe and (includes_unsafe or not safe):
        yield f"{safe + unsafe} fixable with `--fix --unsafe-fixes`."
    elif safe:
        yield f"{safe} fixable with `--fix`" + (f", and {unsafe} more with `--unsafe-fixes`." if unsafe else ".")
