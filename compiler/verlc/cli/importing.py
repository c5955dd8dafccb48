"""`verlc import`: an upstream job as a recipe, with a report on every key."""

from __future__ import annotations

import hashlib
import json
import shlex
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verlc import __version__
from verlc.cli.options import JobOptions, job_command
from verlc.cli.output import counted, json_option, jsonable, printable
from verlc.cli.render import assumption_json, diagnostic_json, position_json, print_diagnostics
from verlc.core.diagnostics import errors_in
from verlc.core.errors import InputError
from verlc.core.files import write_text
from verlc.core.source import COMMAND_LINE

if TYPE_CHECKING:
    from verlc.lint.job import Job
    from verlc.tools.importing import Import
    from verlc.tools.importing.outputs import Outputs
    from verlc.upstream.lower.classify import Field

EXAMPLE_DATA = "data/rl-prompts.parquet"
_COLOURS = {"ready": "green", "needs-input": "yellow", "unsupported": "red", "invalid": "red"}
_LISTED = {"unsupported": "red", "needs-input": "yellow", "ignored-upstream": "magenta", "approximate": "cyan"}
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

    INPUT is a launch script or an upstream YAML. Beside the recipe go a report on every key and a copy of the input.
    """
    from verlc.tools.importing import Files, import_job
    from verlc.tools.importing.examples import example_path, provenance
    from verlc.tools.importing.outputs import plan_outputs, write_outputs

    inputs = [name for name in (input, config, example and str(example_path(example))) if name]
    if len(inputs) > 1:
        raise InputError("there is more than one input", "give one of INPUT, --config and --example")
    job = options.load(inputs[0] if inputs else None)
    result = import_job(job, Files(promised=[EXAMPLE_DATA] if example else []))
    outputs = plan_outputs(Path(out), job, result, overwrite, is_example=bool(example))
    displaces = result.recipe is None and outputs.recipe.exists()
    report = _report_text(job, options, result, outputs)
    write_outputs(outputs, job, result, report)
    if example and outputs.provenance and (composed := job.only_config()):
        given = [each.key for each in composed.settings if each.position and each.position.file == COMMAND_LINE]
        write_text(outputs.provenance, json.dumps(jsonable(provenance(example, composed, given)), indent=2) + "\n")

    if as_json:
        click.echo(report, nl=False)
    else:
        print_diagnostics([found for found in result.diagnostics if found.severity != "info"], job.reading.sources)
        click.echo("\n".join(_summary(result, outputs)))
        taken = len(job.reading.assumptions)
        click.echo(printable(f"report: {outputs.report}") + (f", with {counted(taken, 'assumption')}" if taken else ""))
    if displaces:
        click.echo(printable(f"moved the earlier {outputs.recipe} to {outputs.stale}"), err=True)
    for step in _next_steps(result, outputs.recipe):
        click.echo(f"{click.style('next', bold=True)}: {printable(step)}", err=as_json)
    sys.exit(int(result.recipe is None))


def _report_text(job: Job, options: JobOptions, result: Import, outputs: Outputs) -> str:
    from verlc.upstream.lower.report import ImportReport

    source = job.source
    content = source.text.encode("utf-8", "surrogateescape") if source else b""
    document = {
        "report_format": 1,
        "verlc_version": __version__,
        "status": result.status,
        "recipe": None if result.recipe is None else str(outputs.recipe),
        "profile": result.profile and result.profile.id,
        "profile_identity": result.profile and result.profile.identity,
        "input": source and {"file": source.name, "sha256": hashlib.sha256(content).hexdigest()},
        "overrides": list(map(job.secrets.mask, options.words)),
        "caveats": result.caveats,
        "fields": list(map(field_json, result.fields)),
        "diagnostics": list(map(diagnostic_json, result.diagnostics)),
        "assumptions": list(map(assumption_json, job.reading.assumptions)),
        "unknowns": job.reading.unknowns,
    }
    return json.dumps(ImportReport.model_validate(jsonable(document)).model_dump(by_alias=True), indent=2) + "\n"


def field_json(field: Field) -> dict[str, Any]:
    verdict = {"class": field.verdict.kind, "target": field.verdict.target, "reason": field.verdict.reason}
    named = {"key": field.key, "value": field.value, **verdict, "is_default": field.is_default}
    return {**named, **position_json(field.position)}


def _summary(result: Import, outputs: Outputs) -> Iterator[str]:
    status = click.style(result.status, fg=_COLOURS[result.status], bold=True)
    outcome = "no recipe was written" if result.recipe is None else f"wrote {outputs.recipe}"
    origin = f" ({result.profile.id})" if result.profile else ""
    yield f"{status}: {printable(outcome)}{origin}"
    yield from (f"{click.style('caution', fg='yellow', bold=True)}: {printable(text)}" for text in result.caveats)
    if result.status != "invalid" and (errors := errors_in(result.diagnostics)):
        yield f"upstream would stop on the {counted(len(errors), 'error')} above; the import does not"
    # While the config is in doubt, so are the classes.
    if result.status != "invalid":
        for kind, colour in _LISTED.items():
            if fields := [field for field in result.fields if field.verdict.kind == kind]:
                yield from ["", click.style(kind, fg=colour, bold=True), *_by_reason(fields)]
        counts = Counter(field.verdict.kind for field in result.fields if field.verdict.kind not in _LISTED)
        tally = ", ".join(f"{number} {kind}" for kind, number in counts.most_common())
        noun = "key" if counts.total() == len(result.fields) else "other key"
        yield f"\n{counted(counts.total(), noun)}: {tally}" if counts else ""


def _by_reason(fields: list[Field]) -> Iterator[str]:
    from verlc.recipe.problems import shown

    for reason in dict.fromkeys(field.verdict.reason for field in fields):
        alike = [field for field in fields if field.verdict.reason == reason]
        for field in alike[:_KEYS_SHOWN]:
            default = click.style(" (default)", dim=True) if field.is_default else ""
            yield f"  {printable(f'{field.key} = {shown(field.value)}')}{default}"
        if len(alike) > _KEYS_SHOWN:
            yield f"  and {len(alike) - _KEYS_SHOWN} more"
        lines = textwrap.wrap(printable(reason), 110, break_long_words=False, break_on_hyphens=False)
        yield from (click.style(f"      {line}", dim=True) for line in lines)


def _remedy(result: Import) -> str:
    if result.status == "invalid":
        if errors_in(result.diagnostics):
            return "mend the errors above"
        if any(found.code == "config-unseen" for found in result.diagnostics):
            return "a recipe needs the whole config, so bring the file in the warning above to this machine"
        return "mend what the warnings above name, or give your release with --profile"
    if any(field.key == "module" and field.verdict.kind == "unsupported" for field in result.fields):
        return "start the main trainer, with a config that is all in sight"
    return "override the unsupported keys after `--`"


def _next_steps(result: Import, recipe: Path) -> Iterator[str]:
    if result.recipe is None:
        yield f"{_remedy(result)}, and import again"
        return
    if result.recipe["data"]["train"] == [EXAMPLE_DATA] and not Path(EXAMPLE_DATA).exists():
        yield f"verlc data sample --reward-profile target-length --rows 8 --out {EXAMPLE_DATA}"
    if any(field.verdict.kind == "needs-input" and not field.verdict.target for field in result.fields):
        yield "import again with --env NAME=VALUE for the unknowns above, and --overwrite"
    else:
        yield shlex.join(
            ["verlc", "train", str(recipe), *(w for key in result.comments for w in ("--set", f"{key}=..."))]
        )
