"""`verlc command`: the launch command, quoted for bash."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from verlc.cli.options import JobOptions, job_command
from verlc.cli.output import counted, json_option, print_json, printable
from verlc.cli.render import assumption_json, diagnostic_json, print_assumptions, print_diagnostics
from verlc.core.diagnostics import errors_in

if TYPE_CHECKING:
    from verlc.frontend.launch import Launch
    from verlc.lint.job import Job


@job_command("command")
@click.argument("input", required=False)
@click.option("--multiline", is_flag=True, help="Put each override on a line of its own.")
@click.option("--python", default="python3", show_default=True, metavar="PATH", help="The interpreter.")
@click.option("--module", metavar="NAME", help="Start this module in place of upstream's trainer.")
@click.option(
    "--launcher",
    type=click.Choice(["ray-job", "slurm"]),
    help="Print a script that submits the command to a Ray cluster, or runs it on Slurm's nodes.",
)
@click.option("--force", is_flag=True, help="Print the command even if the config has errors.")
@json_option
def command(
    input: str | None,
    options: JobOptions,
    multiline: bool,
    python: str,
    module: str | None,
    launcher: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Print a checked launch command, quoted for bash.

    INPUT is a launch script or an upstream YAML. Without one, the words after -- are the whole job.
    """
    from verlc.frontend.quoting import join_command
    from verlc.tools.command import launch_words, split_unknowns

    job = options.load(input).as_fragment(False)
    reading, target, errors = job.reading, job.only_target(), errors_in(job.diagnostics)
    print_diagnostics([found for found in job.diagnostics if found.severity != "info"], reading.sources, err=True)
    argv = text = script = None
    if target and (force or not errors) and (target.config or target.launch.document is None):
        program, words = [python, "-m", module or target.launch.module], launch_words(job, target)
        argv = [*program, *words]
        text = join_command(program, words, reading.unknowns, multiline=multiline, split=split_unknowns(job, target))
        print_assumptions(reading.assumptions, err=True)
        if launcher:
            from verlc.tools.scaffold.launchers import launch_script

            script = launch_script(launcher, job, target, program, words)
        for note in _left_to_the_caller(job, None if launcher else target.launch, text):
            click.echo(printable(f"note: {note}"), err=True)
    else:
        remedy = "; --force prints it anyway" if target and not force else ""
        click.echo(f"Found {counted(len(errors), 'error')}, so there is no command{remedy}.", err=True)
    if as_json:
        print_json(
            {
                "command": text,
                "argv": argv,
                "script": script,
                "assumptions": list(map(assumption_json, reading.assumptions)),
                "unknowns": dict(reading.unknowns),
                "diagnostics": [diagnostic_json(found, reading.sources) for found in job.diagnostics],
            }
        )
    elif script:
        click.echo(script, nl=False)
    elif text:
        click.echo(text)
    sys.exit(int(text is None))


def _left_to_the_caller(job: Job, launch: Launch | None, command: str) -> list[str]:
    """`launch` is None where a script sets up the variables and the working directory."""
    notes = []
    if hidden := [name for name in job.secrets.variables if f"${{{name}}}" in command]:
        notes.append(f"secrets are left out; export {', '.join(hidden)} before you run the command")
    if repeated := [
        text for text in job.reading.unknowns.values() if text.startswith("$(") and command.count(text) > 1
    ]:
        notes.append(f"the command runs {repeated[0]} once for each use, so the results may differ")
    if launch and launch.exports:
        notes.append(f"the script also exports {', '.join(launch.exports)}; the command does not")
    if launch and launch.directory != str(Path.cwd()):
        notes.append(f"the script launches from {launch.directory}; the command does not go there")
    return notes
