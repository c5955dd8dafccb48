"""`verlc resolve`: the final config, and where each value came from."""

import sys

import click

from verlc.cli.options import JobOptions, JobVerb, flag
from verlc.cli.output import bold, dim, json_text, print_json, printable, wants_json
from verlc.cli.render import print_assumptions, print_diagnostics, without_info
from verlc.tools.resolve import ResolvedLaunch, ValueOrigin, resolve

_ORIGIN_COLUMN = 72


@click.command("resolve", cls=JobVerb)
@click.argument("input", required=False)
@flag("--changed", "Show only what you set, and what follows from it.")
def command(input: str | None, options: JobOptions, changed: bool) -> None:
    """Show the final config, with the origin of each value.

    INPUT is a launch script or an upstream YAML. Without one, the profile's defaults are the starting point.
    """
    job = options.load(input)
    print_diagnostics(without_info(job.analysis.diagnostics), job.analysis.sources, err=True)
    result = resolve(job, only_changed=changed, with_argv=wants_json())
    if wants_json():
        print_json(result)
    else:
        for number, launch in enumerate(result.launches, 1):
            click.echo(_launch_text(launch, f"launch {number}: " * (len(result.launches) > 1)))
        print_assumptions(job.analysis.assumptions, err=True)
    sys.exit(int(bool(job.load_errors)))


def _launch_text(launch: ResolvedLaunch, label: str) -> str:
    profile = f"; profile: {launch.profile}, {launch.profile_reason}" if launch.profile else ""
    lines = [bold(f"# {label}{launch.module}{profile}")]
    for (key, value), origin in zip((launch.config or {}).items(), (launch.origins or {}).values(), strict=True):
        setting = printable(f"{key} = {json_text(value)}")
        lines.append(f"{setting:{_ORIGIN_COLUMN}}  {dim(f'# {_origin_text(origin)}')}")
    return "\n".join(lines)


def _origin_text(origin: ValueOrigin) -> str:
    text = f"{origin.file}:{origin.line}" if origin.file else origin.kind
    if (at := origin.assigned_at) and origin.file and (at.file, at.line) != (origin.file, origin.line):
        text += f", value from line {at.line}" if at.file == origin.file else f", value from {at.file}:{at.line}"
    return f"{text}, follows {', '.join(origin.follows)}" if origin.follows else text
