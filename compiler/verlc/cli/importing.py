"""`verlc import`: an upstream job as a recipe, with a report on every key."""

from __future__ import annotations

import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from verlc.cli.options import JobOptions, job_command
from verlc.cli.output import json_option, print_json
from verlc.cli.render import print_diagnostics
from verlc.cli.text import counted, printable, say
from verlc.core.errors import InputError

if TYPE_CHECKING:
    from verlc.tools.importing.report import ImportReport, KeyReport

_STATUS_COLOURS = {"ready": "green", "needs-input": "yellow", "unsupported": "red", "invalid": "red"}
_LISTED_CLASSES = {"unsupported": "red", "needs-input": "yellow", "ignored-upstream": "magenta", "approximate": "cyan"}
_KEYS_SHOWN = 3


@job_command("import")
@click.argument("input", required=False)
@click.option("--config", metavar="FILE", help="An upstream YAML or script, in place of INPUT.")
@click.option("--example", type=click.Choice(["grpo", "ppo"]), help="A bundled example, in place of INPUT.")
@click.option("--out", metavar="FILE", default="recipe.yaml", show_default=True, help="Where the recipe goes.")
@click.option("--overwrite", is_flag=True, help="Replace the files of an earlier import.")
@json_option
def command(
    input: str | None,
    config: str | None,
    example: str | None,
    out: str,
    overwrite: bool,
    as_json: bool,
    options: JobOptions,
) -> None:
    """Turn a verl or EasyR1 job into a recipe that `train` runs.

    INPUT is a launch script or an upstream YAML. A report on every key and a copy of the input are written beside the
    recipe.
    """
    from verlc.tools.importing.examples import example_path
    from verlc.tools.importing.outputs import write_import

    inputs = [name for name in (input, config, example and str(example_path(example))) if name]
    if len(inputs) > 1:
        raise InputError("there is more than one input", "give one of INPUT, --config and --example")
    job = options.load(inputs[0] if inputs else None)
    written = write_import(job, options.words, Path(out), overwrite, example)
    report = written.report
    if as_json:
        print_json(report)
    else:
        print_diagnostics([found for found in written.diagnostics if found.severity != "info"], job.analysis.sources)
        click.echo("\n".join(_summary(report)))
        assumed = f", with {counted(len(report.assumptions), 'assumption')}" if report.assumptions else ""
        say(f"report: {written.report_file}{assumed}")
    if written.stale_file:
        say(f"moved the earlier {Path(out)} to {written.stale_file}", err=True)
    for step in written.next_steps:
        click.echo(f"{click.style('next', bold=True)}: {printable(step)}", err=as_json)
    sys.exit(int(report.recipe is None))


def _summary(report: ImportReport) -> Iterator[str]:
    status = click.style(report.status, fg=_STATUS_COLOURS[report.status], bold=True)
    outcome = "no recipe was written" if report.recipe is None else f"wrote {report.recipe}"
    yield f"{status}: {printable(outcome)}" + (f" ({report.profile})" if report.profile else "")
    yield from (f"{click.style('caution', fg='yellow', bold=True)}: {printable(text)}" for text in report.caveats)
    if report.status == "invalid":
        # The config is in doubt, and so are the classes.
        return
    if errors := sum(found.severity == "error" for found in report.diagnostics):
        yield f"upstream would stop on the {counted(errors, 'error')} above; the import does not"
    for kind, colour in _LISTED_CLASSES.items():
        if fields := [field for field in report.fields if field.class_ == kind]:
            yield from ["", click.style(kind, fg=colour, bold=True), *_by_reason(fields)]
    counts = Counter(field.class_ for field in report.fields if field.class_ not in _LISTED_CLASSES)
    tally = ", ".join(f"{number} {kind}" for kind, number in counts.most_common())
    noun = "key" if counts.total() == len(report.fields) else "other key"
    yield f"\n{counted(counts.total(), noun)}: {tally}" if counts else ""


def _by_reason(fields: list[KeyReport]) -> Iterator[str]:
    from verlc.recipe.problems import shown

    for reason in dict.fromkeys(field.reason for field in fields):
        alike = [field for field in fields if field.reason == reason]
        for field in alike[:_KEYS_SHOWN]:
            default = click.style(" (default)", dim=True) if field.is_default else ""
            yield f"  {printable(f'{field.key} = {shown(field.value)}')}{default}"
        if len(alike) > _KEYS_SHOWN:
            yield f"  and {len(alike) - _KEYS_SHOWN} more"
        lines = textwrap.wrap(printable(reason), 110, break_long_words=False, break_on_hyphens=False)
        yield from (click.style(f"      {line}", dim=True) for line in lines)
