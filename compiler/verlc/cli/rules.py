"""`verlc rules`: every diagnostic code."""

import click

from verlc.cli.options import Verb
from verlc.cli.output import say, show_page, table, wants_json
from verlc.tools.explain.rules import list_rules


@click.command("rules", cls=Verb)
def command() -> None:
    """List the rules, with each one's code and severity."""
    result = list_rules()
    show_page(result, table((rule.code, rule.severity, rule.summary) for rule in result.rules))
    if not wants_json():
        say("`verlc explain CODE` says more about one.", err=True)
