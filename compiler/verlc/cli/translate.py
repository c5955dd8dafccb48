"""`verlc translate`: a job for one system as a job for another."""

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
from verlc.cli.render import print_assumptions
from verlc.cli.text import counted, say
from verlc.core.errors import InputError
from verlc.upstream.profiles import load_profile

if TYPE_CHECKING:
    from verlc.tools.importing.normalised import NormalisedJob
    from verlc.tools.translate.report import JobTranslationReport

NODES, GPUS_PER_NODE = click.IntRange(1, 4096), click.IntRange(1, 64)


@job_command("translate")
@click.argument("input", required=False)
@click.option("--to", "target", metavar="ID", required=True, help="A profile, `verl`, `easyr1` or `recipe`.")
@click.option("--out", metavar="DIR", type=click.Path(path_type=Path), help="Write the script and all that it needs.")
@click.option("--overwrite", is_flag=True, help="Replace the files of an earlier translation.")
@click.option("--nodes", type=NODES, metavar="N", help="In place of the source's number of nodes.")
@click.option(
    "--gpus-per-node", "gpus", type=GPUS_PER_NODE, metavar="N", help="In place of the source's GPUs per node."
)
@json_option
def command(
    input: str | None,
    target: str,
    out: Path | None,
    overwrite: bool,
    nodes: int | None,
    gpus: int | None,
    as_json: bool,
    options: JobOptions,
) -> None:
    """Translate a job between verl, EasyR1 and recipes.

    INPUT is a launch script, an upstream YAML or a recipe. The script goes to standard output. --out also writes the
    YAML, the reward adapter, the data step and a report on every key.
    """
    from verlc.tools.importing.normalised import read_normalised
    from verlc.tools.translate import outputs, translate

    profile = None if target == "recipe" else load_profile(target)
    source = read_normalised(input, options.words, options.load)
    if source.job:
        print_assumptions(source.job.analysis.assumptions, err=True)
    if profile is None:
        if nodes or gpus:
            raise InputError("a recipe does not hold upstream's GPUs", "leave out --nodes and --gpus-per-node")
        _print_recipe(source, out, overwrite, as_json)
        return
    translation = translate(source, profile, nodes, gpus)
    report = outputs.report_of(translation, out)
    if refusal := translation.refusal:
        if not as_json:
            raise refusal
        say(f"error: {refusal.message}", err=True)
        print_json(report)
        sys.exit(refusal.exit_status)
    written = outputs.write_translation(translation, out, overwrite) if out else []
    if as_json:
        print_json(report)
    else:
        click.echo(outputs.script_text(translation), nl=False)
    say("\n".join(_summary(report)), err=True)
    if out:
        say(f"wrote {', '.join(path.name for path in written)} to {out}\nnext: bash {out / outputs.SCRIPT}", err=True)
    elif report.needs:
        say(f"the script needs {' and '.join(report.needs)} beside it: pass --out DIR to write them", err=True)


def _summary(report: JobTranslationReport) -> Iterator[str]:
    for kind in ("ignored-upstream", "approximate"):
        fields = [field for field in report.fields if field.class_ == kind]
        for reason in dict.fromkeys(field.reason for field in fields):
            yield f"{kind}: {', '.join(field.key for field in fields if field.reason == reason)}"
            yield from textwrap.wrap(reason, 116, initial_indent="    ", subsequent_indent="    ")
    yield from (f"note: {note}" for note in report.notes)
    yield from report.warnings
    counts = Counter(field.class_ for field in report.fields)
    tally = ", ".join(f"{number} {kind}" for kind, number in counts.most_common())
    yield f"{report.from_} to {report.to}, {counted(counts.total(), 'key')}: {tally}"


def _print_recipe(source: NormalisedJob, out: Path | None, overwrite: bool, as_json: bool) -> None:
    from verlc.tools.translate.to_recipe import to_recipe

    text, report, written = to_recipe(source, out, overwrite)
    if written:
        say(f"wrote {' and '.join(path.name for path in written)} to {out}", err=True)
    if as_json:
        print_json(report)
    else:
        click.echo(text, nl=False)
    for field in report.fields:
        if field.class_ in ("approximate", "needs-input"):
            say(f"{field.class_}: {field.key}: {field.reason}", err=True)
