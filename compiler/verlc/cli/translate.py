"""`verlc translate`: a job for one system as a job for another."""

import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from verlc.cli.options import GPUS_PER_NODE, NODES, PATH, JobOptions, JobVerb, flag, harmless_option, option
from verlc.cli.output import print_json, say, show_file, wants_json
from verlc.cli.render import print_assumptions, tally
from verlc.core.errors import InputError
from verlc.upstream.profiles import load_profile

if TYPE_CHECKING:
    from verlc.tools.importing.normalised import NormalisedJob
    from verlc.tools.translate.report import JobTranslationReport


@click.command("translate", cls=JobVerb)
@click.argument("input", required=False)
@option("--to ID", "A profile, `verl`, `easyr1` or `recipe`.", required=True)
@option("--out DIR", "Write the script and all that it needs.", PATH)
@flag("--overwrite", "Replace the files of an earlier translation.")
@option("--nodes N", "In place of the source's number of nodes.", NODES)
@option("--gpus-per-node N", "In place of the source's GPUs per node.", GPUS_PER_NODE, name="gpus")
@harmless_option
def command(
    input: str | None,
    to: str,
    out: Path | None,
    overwrite: bool,
    harmless: tuple[str, ...],
    options: JobOptions,
    **cluster: int | None,
) -> None:
    """Translate a job between verl, EasyR1 and recipes.

    INPUT is a launch script, an upstream YAML or a recipe. The script goes to standard output. --out also writes the
    YAML, the reward adapter, the data step and a report on every key.
    """
    from verlc.tools.importing.normalised import read_normalised
    from verlc.tools.translate import outputs, translate

    profile = None if to == "recipe" else load_profile(to)
    source = read_normalised(input, options.words, options.load, harmless)
    if source.job:
        print_assumptions(source.job.analysis.assumptions, err=True)
    if profile is None:
        if any(cluster.values()):
            raise InputError("a recipe does not hold upstream's GPUs", "leave out --nodes and --gpus-per-node")
        _print_recipe(source, out, overwrite, harmless)
        return
    translation = translate(source, profile, **cluster)
    report = outputs.report_of(translation, out)
    if refusal := translation.refusal:
        if not wants_json():
            raise refusal
        say(f"error: {refusal.message}", err=True)
        print_json(report)
        sys.exit(refusal.exit_status)
    written = outputs.write_translation(translation, out, overwrite) if out else []
    show_file(report, outputs.script_text(outputs.portable(translation, out)))
    say("\n".join(_summary(report)), err=True)
    if out:
        say(f"wrote {', '.join(path.name for path in written)} to {out}\nnext: bash {out / outputs.SCRIPT}", err=True)
    elif report.needs:
        say(f"the script needs {' and '.join(report.needs)} beside it: pass --out DIR to write them", err=True)


def _summary(report: "JobTranslationReport") -> Iterator[str]:
    for kind in ("ignored-upstream", "approximate"):
        fields = [field for field in report.fields if field.class_ == kind]
        for reason in dict.fromkeys(field.reason for field in fields):
            yield f"{kind}: {', '.join(field.key for field in fields if field.reason == reason)}"
            yield from textwrap.wrap(reason, 116, initial_indent="    ", subsequent_indent="    ")
    yield from (f"note: {note}" for note in report.notes)
    yield from report.warnings
    yield f"{report.from_} to {report.to}, {tally([field.class_ for field in report.fields], 'key')}"


def _print_recipe(source: "NormalisedJob", out: Path | None, overwrite: bool, harmless: tuple[str, ...]) -> None:
    from verlc.tools.translate.to_recipe import to_recipe

    text, report, written = to_recipe(source, out, overwrite, harmless)
    if written:
        say(f"wrote {' and '.join(path.name for path in written)} to {out}", err=True)
    show_file(report, text)
    for field in report.fields:
        if field.class_ in ("approximate", "needs-input"):
            say(f"{field.class_}: {field.key}: {field.reason}", err=True)
