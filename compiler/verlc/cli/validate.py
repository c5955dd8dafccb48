"""`verlc validate`: every problem in a recipe."""

from __future__ import annotations

import sys

import click

from verlc.cli.output import counted, json_option, print_json, printable
from verlc.cli.render import diagnostic_json, print_diagnostics
from verlc.core.diagnostics import errors_in


@click.command("validate")
@click.argument("recipe")
@click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="Change a recipe's value first.")
@json_option
def command(recipe: str, settings: tuple[str, ...], as_json: bool) -> None:
    """Check a recipe, and report every problem in it."""
    from verlc.core.secrets import Secrets
    from verlc.frontend.launch import Reading
    from verlc.recipe.load import check_recipe
    from verlc.upstream.masking import mask_reading

    checked = check_recipe(recipe, settings)
    shown, secrets = Reading(diagnostics=checked.diagnostics, sources=checked.sources), Secrets()
    for source in shown.sources.values():
        secrets.scan(source.text)
    mask_reading(shown, secrets)
    if as_json:
        diagnostics = [diagnostic_json(found, shown.sources) for found in shown.diagnostics]
        print_json({"valid": checked.recipe is not None, "diagnostics": diagnostics})
    else:
        print_diagnostics(shown.diagnostics, shown.sources)
        verdict = "is valid" if checked.recipe else f"has {counted(len(errors_in(checked.diagnostics)), 'error')}"
        click.echo(printable(f"{recipe} {verdict}"))
    sys.exit(0 if checked.recipe else 1)
