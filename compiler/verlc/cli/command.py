"""`verlc command`: the launch command, quoted for bash."""

import sys
from typing import Any

import click

from verlc.cli.options import JobOptions, job_command
from verlc.cli.output import json_option, print_json
from verlc.cli.render import print_assumptions, print_diagnostics
from verlc.cli.text import counted, say
from verlc.core.diagnostics import errors_in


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
def command(input: str | None, options: JobOptions, as_json: bool, **choices: Any) -> None:
    """Print a checked launch command, quoted for bash.

    INPUT is a launch script or an upstream YAML. Without one, the words after -- are the whole job.
    """
    from verlc.tools.resolve import launch_command, notes_on

    job = options.load(input).as_fragment(False)
    target = job.only_target()
    print_diagnostics([found for found in job.diagnostics if found.severity != "info"], job.analysis.sources, err=True)
    result = launch_command(job, **choices)
    if result.command:
        print_assumptions(job.analysis.assumptions, err=True)
        for note in notes_on(job, result):
            say(f"note: {note}", err=True)
    else:
        remedy = "; --force prints it anyway" if target and not choices["force"] else ""
        say(f"Found {counted(len(errors_in(job.diagnostics)), 'error')}, so there is no command{remedy}.", err=True)
    if as_json:
        print_json(result)
    elif result.command:
        click.echo(result.script or f"{result.command}\n", nl=False)
    sys.exit(int(result.command is None))
