"""Plain text for people."""

import os

import click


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
