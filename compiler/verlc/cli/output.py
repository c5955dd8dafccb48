"""How every verb writes: results to standard output, everything else to standard error."""

import json

import click

from verlc.core.results import jsonable

COMPLETION_VARIABLE = "_VERLC_COMPLETE"

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document instead of text.")


def print_json(result: object) -> None:
    click.echo(json.dumps(jsonable(result), indent=2))
