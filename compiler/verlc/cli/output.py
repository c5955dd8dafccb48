"""How every verb writes: results to standard output, everything else to standard error."""

import json
import math
from collections.abc import Mapping
from typing import Any

import click

from verlc.cli.text import counted, printable

__all__ = ["counted", "json_option", "jsonable", "print_json", "printable"]

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document instead of text.")


def print_json(document: Mapping[str, Any]) -> None:
    click.echo(json.dumps(jsonable(document), indent=2))


def jsonable(value: Any) -> Any:
    """`value` in strict JSON's terms: infinities and NaN become the strings `inf`, `-inf` and `nan`."""
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if value is None or isinstance(value, str | int | float) else str(value)
