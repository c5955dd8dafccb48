"""`verlc rules`: every diagnostic code."""

import click

from verlc.cli.output import json_option, print_json
from verlc.core.tables import aligned


@click.command("rules")
@json_option
def command(as_json: bool) -> None:
    """List the rules, with each one's code and severity."""
    from verlc.tools.explain.rules import list_rules

    result = list_rules()
    if as_json:
        print_json(result)
        return
    click.echo("\n".join(aligned((click.style(r.code, bold=True), r.severity, r.summary) for r in result.rules)))
    click.echo("`verlc explain CODE` says more about one.", err=True)
