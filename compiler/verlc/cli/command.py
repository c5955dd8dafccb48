"""`verlc command`: the launch command, quoted for bash."""

import sys
from typing import Any

import click

from verlc.cli.options import JobOptions, JobVerb, flag, option
from verlc.cli.output import say, show_file
from verlc.cli.render import print_assumptions, print_diagnostics, without_info
from verlc.core.diagnostics import errors_in
from verlc.core.text import counted
from verlc.tools.resolve import launch_command, notes_on


@click.command("command", cls=JobVerb)
@click.argument("input", required=False)
@flag("--multiline", "Put each override on a line of its own.")
@option("--python PATH", "The interpreter.", default="python3")
@option("--module NAME", "Start this module in place of upstream's trainer.")
@option(
    "--launcher",
    "Print a script that submits the command to a Ray cluster, or runs it on Slurm's nodes.",
    click.Choice(["ray-job", "slurm"]),
)
@flag("--force", "Print the command even if the config has errors.")
def command(input: str | None, options: JobOptions, **choices: Any) -> None:
    """Print a checked launch command, quoted for bash.

    INPUT is a launch script or an upstream YAML. Without one, the words after -- are the whole job.
    """
    job = options.load(input).as_fragment(False)
    target = job.only_target()
    print_diagnostics(without_info(job.diagnostics), job.analysis.sources, err=True)
    result = launch_command(job, **choices)
    if result.command:
        print_assumptions(job.analysis.assumptions, err=True)
        for note in notes_on(job, result):
            say(f"note: {note}", err=True)
    else:
        remedy = "; --force prints it anyway" if target and not choices["force"] else ""
        say(f"Found {counted(len(errors_in(job.diagnostics)), 'error')}, so there is no command{remedy}.", err=True)
    show_file(result, result.script or result.command or "")
    sys.exit(int(result.command is None))
