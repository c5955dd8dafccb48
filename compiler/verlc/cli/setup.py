"""`verlc setup`: turn `lint` on in a repository."""

from pathlib import Path

import click

from verlc.cli.lint_summary import coverage_lines
from verlc.cli.options import PATH, Verb, flag, option
from verlc.cli.output import show


@click.command("setup", cls=Verb)
@click.argument("folder", type=PATH, default=".")
@option("--profile ID", "The release, or a path to its source. By default verlc detects it.")
@flag("--no-hook", "Leave .pre-commit-config.yaml alone.")
def command(folder: Path, profile: str | None, no_hook: bool) -> None:
    """Turn `lint` on in a repository, so that only new faults fail.

    It pins the release in the settings, adds a pre-commit hook, and records today's findings in a baseline. What is
    already set up stays as it is.
    """
    from verlc.tools.setup import set_up

    result, run = set_up(folder, profile, hook=not no_hook)
    files = (f"{each.action} {each.file}: {each.note}" for each in result.files)
    show(result, "\n".join([*files, *coverage_lines(run, verbose=False)]))
