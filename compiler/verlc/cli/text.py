"""Plain text for people."""

import os
from collections.abc import Sequence

import click

from verlc.frontend.launch import Assumption

_VARIABLES_SHOWN = 3


def printable(text: str) -> str:
    """Users' text with control characters written as escapes, so that it cannot control the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def wants_colour() -> bool | None:
    """What the environment asks for. None leaves it to whether the stream is a terminal."""
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR", "") not in ("", "0"):
        return True
    return False if os.environ.get("TERM") == "dumb" else None


def say(text: str, *, err: bool = False, dim: bool = False) -> None:
    click.echo(click.style(printable(text), dim=True) if dim else printable(text), err=err, color=wants_colour())


def print_assumptions(assumptions: Sequence[Assumption], err: bool = False, verbose: bool = False) -> None:
    """A script can have dozens of `${X:-y}`, so those share a line unless `verbose`."""
    unset = [] if verbose else [f"`{assumption.unset}`" for assumption in assumptions if assumption.unset]
    lines = []
    if len(unset) > 1:
        more = f" and {len(unset) - _VARIABLES_SHOWN} more" if len(unset) > _VARIABLES_SHOWN else ""
        lines.append(f"{', '.join(unset[:_VARIABLES_SHOWN])}{more} are unset, so their defaults apply (see --env)")
        assumptions = [assumption for assumption in assumptions if not assumption.unset]
    for message, position, _ in assumptions:
        lines.append(f"{message} ({position.file}:{position.line})" if position else message)
    for line in lines:
        say(f"assumed: {line}", err=err, dim=True)
