"""`verlc rules`: every diagnostic code."""

import click

from verlc.cli.output import json_option, print_json


@click.command("rules")
@json_option
def command(as_json: bool) -> None:
    """List the rules, with each one's code and severity."""
    from verlc.tools.explain.rules import declared_rules

    rules = declared_rules()
    if as_json:
        print_json(
            {"rules": [{"code": rule.code, "severity": rule.severity, "summary": rule.summary} for rule in rules]}
        )
        return
    width = max(len(rule.code) for rule in rules)
    for rule in rules:
        click.echo(f"{click.style(rule.code.ljust(width), bold=True)}  {rule.severity:7}  {rule.summary}")
    click.echo("`verlc explain CODE` says more about one.", err=True)
