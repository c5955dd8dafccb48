"""`verlc validate`: every problem in a recipe."""

from __future__ import annotations

import sys

import click

from verlc.cli.output import json_option, print_json
from verlc.cli.render import print_diagnostics
from verlc.cli.text import counted, say
from verlc.core.diagnostics import errors_in


@click.command("validate")
@click.argument("recipe")
@click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="Change a recipe's value first.")
@json_option
def command(recipe: str, settings: tuple[str, ...], as_json: bool) -> None:
    """Check a recipe, and report every problem in it."""
    from verlc.tools.validate import validate

    result, analysis = validate(recipe, settings)
    if as_json:
        print_json(result)
    else:
        print_diagnostics(analysis.diagnostics, analysis.sources)
        errors = counted(len(errors_in(analysis.diagnostics)), "error")
        say(f"{recipe} is valid" if result.valid else f"{recipe} has {errors}")
    sys.exit(int(not result.valid))
