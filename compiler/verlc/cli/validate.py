"""`verlc validate`: every problem in a recipe."""

import sys

import click

from verlc.cli.options import Verb, option
from verlc.cli.output import show, wants_json
from verlc.cli.render import print_diagnostics
from verlc.core.diagnostics import errors_in
from verlc.core.text import counted


@click.command("validate", cls=Verb)
@click.argument("recipe")
@option("--set KEY=VALUE", "Change a recipe's value first.", name="settings", multiple=True)
def command(recipe: str, settings: tuple[str, ...]) -> None:
    """Check a recipe, and report every problem in it."""
    from verlc.tools.validate import validate

    result, analysis = validate(recipe, settings)
    print_diagnostics([] if wants_json() else analysis.diagnostics, analysis.sources)
    errors = counted(len(errors_in(analysis.diagnostics)), "error")
    show(result, f"{recipe} is valid" if result.valid else f"{recipe} has {errors}")
    sys.exit(int(not result.valid))
