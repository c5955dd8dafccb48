"""`verlc translate`: a job for one system as a job for another."""

from __future__ import annotations

import json
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from verlc import __version__
from verlc.cli.options import JobOptions, job_command
from verlc.cli.output import json_option, jsonable, print_json
from verlc.cli.sides import read_side
from verlc.cli.text import counted, print_assumptions, say
from verlc.core.errors import InputError, VerlcError

if TYPE_CHECKING:
    from verlc.lint.job import Job
    from verlc.tools.translate import Translation

RECIPE = "recipe"


@job_command("translate")
@click.argument("input", required=False)
@click.option("--to", "target", metavar="ID", required=True, help="A profile, `verl`, `easyr1` or `recipe`.")
@click.option("--out", metavar="DIR", type=click.Path(path_type=Path), help="Write the script and all that it needs.")
@click.option("--overwrite", is_flag=True, help="Replace the files of an earlier translation.")
@click.option("--nodes", type=click.IntRange(1, 4096), metavar="N", help="In place of the source's number of nodes.")
@click.option(
    "--gpus-per-node",
    "gpus",
    type=click.IntRange(1, 64),
    metavar="N",
    help="In place of the source's GPUs on each node.",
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
    from verlc.tools.translate import translate, write_translation
    from verlc.tools.translate.outputs import SCRIPT, report_of, script_text
    from verlc.upstream.profiles import load_profile

    profile = None if target == RECIPE else load_profile(target)
    side, job = read_side(input, options)
    inputs = [*(job.reading.sources if job else ()), *filter(None, [input])]
    if job:
        print_assumptions(job.reading.assumptions, err=True)
    if profile is None:
        if nodes or gpus:
            raise InputError("a recipe does not hold upstream's GPUs", "leave out --nodes and --gpus-per-node")
        _to_recipe(job, side.name, out, overwrite, as_json, inputs)
        return
    cluster = replace(side.cluster, nodes=nodes or side.cluster.nodes, gpus_per_node=gpus or side.cluster.gpus_per_node)
    translation = translate(side, profile, cluster)
    if refusal := translation.refusal:
        if not as_json:
            raise refusal
        say(f"error: {refusal.message}", err=True)
        print_json({**report_of(translation, None), "error": {"message": refusal.message, "help": refusal.remedy}})
        sys.exit(refusal.exit_status)
    written = write_translation(translation, out, overwrite=overwrite, inputs=inputs) if out else []
    report = report_of(translation, out)
    if as_json:
        print_json(report)
    else:
        click.echo(script_text(translation), nl=False)
    for line in _summary(translation):
        say(line, err=True)
    if out:
        say(f"wrote {', '.join(path.name for path in written)} to {out}\nnext: bash {out / SCRIPT}", err=True)
    elif report["needs"]:
        say(f"the script needs {' and '.join(report['needs'])} beside it: pass --out DIR to write them", err=True)


def _summary(translation: Translation) -> Iterator[str]:
    for kind in ("ignored-upstream", "approximate"):
        entries = [entry for entry in translation.entries if entry.kind == kind]
        for reason in dict.fromkeys(entry.reason for entry in entries):
            yield f"{kind}: {', '.join(entry.key for entry in entries if entry.reason == reason)}"
            yield from textwrap.wrap(reason, 116, initial_indent="    ", subsequent_indent="    ")
    yield from (f"note: {note}" for note in translation.notes)
    yield from map(str, translation.diagnostics)
    counts = Counter(entry.kind for entry in translation.entries)
    tally = ", ".join(f"{number} {kind}" for kind, number in counts.most_common())
    yield f"{translation.source.profile_id} to {translation.profile.id}, {counted(counts.total(), 'key')}: {tally}"


def _to_recipe(job: Job | None, name: str, out: Path | None, overwrite: bool, as_json: bool, inputs: list[str]) -> None:
    """What `import` makes, on standard output."""
    from verlc.cli.importing import field_json
    from verlc.recipe.dump import dump_tree
    from verlc.tools.diff.stand_ins import REPORT_NAME
    from verlc.tools.importing import import_job
    from verlc.tools.translate.outputs import write_texts

    if job is None:
        raise InputError(f"{name} is already a recipe", "give --to a profile, such as `verl` or `easyr1`")
    result = import_job(job)
    if result.recipe is None:
        causes = {entry.verdict.reason: entry.key for entry in result.fields if entry.verdict.kind == "unsupported"}
        lines = [f"{name} cannot be translated to a recipe", *(f"{key}: {why}" for why, key in causes.items())]
        raise VerlcError("\n  ".join(lines), "change those settings after `--`")
    text = dump_tree(result.recipe, comments=result.comments)
    report = jsonable(
        {
            "report_format": 1,
            "verlc_version": __version__,
            "status": result.status,
            "from": result.profile and result.profile.id,
            "to": RECIPE,
            "argv": None,
            "recipe": result.recipe,
            "fields": list(map(field_json, result.fields)),
        }
    )
    if out:
        write_texts({"recipe.yaml": text, REPORT_NAME: json.dumps(report, indent=2) + "\n"}, out, overwrite, inputs)
        say(f"wrote recipe.yaml and {REPORT_NAME} to {out}", err=True)
    click.echo(json.dumps(report, indent=2) if as_json else text.rstrip("\n"))
    for entry in result.fields:
        if entry.verdict.kind in ("approximate", "needs-input"):
            say(f"{entry.verdict.kind}: {entry.key}: {entry.verdict.reason}", err=True)
