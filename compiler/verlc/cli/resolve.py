"""`verlc resolve`: the final config, and where each value came from."""

from __future__ import annotations

import json
import sys
from typing import TYPE_CHECKING, Any

import click

from verlc.cli.options import JobOptions, job_command
from verlc.cli.output import json_option, jsonable, print_json, printable
from verlc.cli.render import assumption_json, diagnostic_json, position_json, print_assumptions, print_diagnostics

if TYPE_CHECKING:
    from verlc.lint.job import Job, Target
    from verlc.upstream.config import Config, Origin

_ORIGIN_COLUMN = 72


@job_command("resolve")
@click.argument("input", required=False)
@click.option("--changed", is_flag=True, help="Show only what you set, and what follows from it.")
@json_option
def command(input: str | None, options: JobOptions, changed: bool, as_json: bool) -> None:
    """Show the final config, with the origin of each value.

    INPUT is a launch script or an upstream YAML. Without one, the profile's defaults are the starting point.
    """
    job = options.load(input)
    reading = job.reading
    print_diagnostics([d for d in reading.diagnostics if d.severity != "info"], reading.sources, err=True)
    if as_json:
        print_json(
            {
                "launches": [_launch_json(job, target, changed) for target in job.targets],
                "assumptions": list(map(assumption_json, reading.assumptions)),
                "unknowns": dict(reading.unknowns),
                "diagnostics": [diagnostic_json(found, reading.sources) for found in reading.diagnostics],
            }
        )
    else:
        for number, target in enumerate(job.targets, 1):
            click.echo(_launch_text(target, number if len(job.targets) > 1 else None, changed))
        print_assumptions(reading.assumptions, err=True)
    sys.exit(int(bool(job.load_errors)))


def _shown_keys(config: Config, changed: bool) -> list[str]:
    def is_changed(key: str, seen: frozenset[str] = frozenset()) -> bool:
        origin = config.origins.get(key)
        if origin is None or key in seen:
            return False
        return origin.kind in ("file", "override") or any(is_changed(other, seen | {key}) for other in origin.follows)

    return [key for key in config.values if not changed or is_changed(key)]


def _launch_json(job: Job, target: Target, changed: bool) -> dict[str, Any]:
    from verlc.tools.command import launch_words

    config, choice = target.config, target.choice
    keys = _shown_keys(config, changed) if config else []
    return {
        "module": target.launch.module,
        **position_json(target.launch.position),
        "profile": choice and choice.profile.id,
        "profile_reason": choice and choice.reason,
        "argv": launch_words(job, target),
        "config": config and {key: config.values[key] for key in keys},
        "origins": config and {key: _origin_json(config.origins[key]) for key in keys},
    }


def _origin_json(origin: Origin) -> dict[str, Any]:
    entry: dict[str, Any] = {"kind": origin.kind}
    if origin.position:
        entry |= position_json(origin.position)
    if origin.follows:
        entry["follows"] = list(origin.follows)
    if origin.assigned_at:
        entry["assigned_at"] = position_json(origin.assigned_at)
    return entry


def _launch_text(target: Target, number: int | None, changed: bool) -> str:
    config, choice = target.config, target.choice
    title = f"launch {number}: {target.launch.module}" if number else target.launch.module
    title += f"; profile: {choice.profile.id}, {choice.reason}" if choice else ""
    lines = [click.style(printable(f"# {title}"), bold=True)]
    if config:
        for key in _shown_keys(config, changed):
            setting = printable(f"{key} = {json.dumps(jsonable(config.values[key]), ensure_ascii=False)}")
            origin = click.style(printable(f"# {_origin_text(config.origins[key])}"), dim=True)
            lines.append(f"{setting:{_ORIGIN_COLUMN}}  {origin}")
    return "\n".join(lines)


def _origin_text(origin: Origin) -> str:
    text = f"{origin.position.file}:{origin.position.line}" if origin.position else origin.kind
    if (at := origin.assigned_at) and origin.position and at[:2] != origin.position[:2]:
        text += (
            f", value from line {at.line}" if at.file == origin.position.file else f", value from {at.file}:{at.line}"
        )
    return f"{text}, follows {', '.join(origin.follows)}" if origin.follows else text
