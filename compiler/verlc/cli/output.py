"""How every verb writes: results to standard output, everything else to standard error."""

import json
import math
from collections.abc import Mapping
from typing import Any

import click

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


def printable(text: str) -> str:
    """Users' text with control characters spelled out, so that it cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"
