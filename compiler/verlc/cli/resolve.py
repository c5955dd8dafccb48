"""`verlc resolve`: the final config, and where each value came from."""

from __future__ import annotations

import json
import sys
from typing import TYPE_CHECKING

import click

from verlc.cli.options import JobOptions, job_command
from verlc.cli.output import json_option, print_json
from verlc.cli.render import print_assumptions, print_diagnostics
from verlc.cli.text import printable
from verlc.core.results import jsonable

if TYPE_CHECKING:
    from verlc.tools.resolve import ResolvedLaunch, ValueOrigin

_ORIGIN_COLUMN = 72


@job_command("resolve")
@click.argument("input", required=False)
@click.option("--changed", is_flag=True, help="Show only what you set, and what follows from it.")
@json_option
def command(input: str | None, options: JobOptions, changed: bool, as_json: bool) -> None:
    """Show the final config, with the origin of each value.

    INPUT is a launch script or an upstream YAML. Without one, the profile's defaults are the starting point.
    """
    from verlc.tools.resolve import resolve

    job = options.load(input)
    print_diagnostics([d for d in job.analysis.diagnostics if d.severity != "info"], job.analysis.sources, err=True)
    result = resolve(job, only_changed=changed, with_argv=as_json)
    if as_json:
        print_json(result)
    else:
        for number, launch in enumerate(result.launches, 1):
            click.echo(_launch_text(launch, f"launch {number}: " * (len(result.launches) > 1)))
        print_assumptions(job.analysis.assumptions, err=True)
    sys.exit(int(bool(job.load_errors)))


def _launch_text(launch: ResolvedLaunch, label: str) -> str:
    profile = f"; profile: {launch.profile}, {launch.profile_reason}" if launch.profile else ""
    lines = [click.style(printable(f"# {label}{launch.module}{profile}"), bold=True)]
    for (key, value), origin in zip((launch.config or {}).items(), (launch.origins or {}).values(), strict=True):
        setting = printable(f"{key} = {json.dumps(jsonable(value), ensure_ascii=False)}")
        lines.append(f"{setting:{_ORIGIN_COLUMN}}  {click.style(printable(f'# {_origin_text(origin)}'), dim=True)}")
    return "\n".join(lines)


def _origin_text(origin: ValueOrigin) -> str:
    text = f"{origin.file}:{origin.line}" if origin.file else origin.kind
    if (at := origin.assigned_at) and origin.file and (at.file, at.line) != (origin.file, origin.line):
        text += f", value from line {at.line}" if at.file == origin.file else f", value from {at.file}:{at.line}"
    return f"{text}, follows {', '.join(origin.follows)}" if origin.follows else text
