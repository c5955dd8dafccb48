"""How every verb writes: results to standard output, everything else to standard error.

Users' text reaches the terminal only through `printable`. `say`, `show` and the styles here all apply it.
"""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from verlc.core.files import write_text
from verlc.core.results import jsonable
from verlc.core.tables import aligned
from verlc.core.text import one_line

COMPLETION_VARIABLE = "_VERLC_COMPLETE"


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get("json"))


def wants_colour() -> bool | None:
    """What the environment asks for. None leaves it to whether the stream is a terminal."""
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR", "") not in ("", "0"):
        return True
    return False if os.environ.get("TERM") == "dumb" else None


def show(result: object, message: str) -> None:
    """The result with --json, and otherwise the message."""
    show_page(result, [printable(message)])


def show_page(result: object, lines: Iterable[str]) -> None:
    """The result with --json, and otherwise the lines as they are. A generator runs only if its lines are wanted."""
    if wants_json():
        print_json(result)
    else:
        for line in lines:
            click.echo(line)


def show_file(result: object, text: str, out: Path | None = None) -> None:
    """The text goes to `out`, or else to standard output, where --json puts the result in its place."""
    if out:
        write_text(out, text)
    show_page(result, [text.removesuffix("\n")] if text and not out else [])


def print_json(result: object) -> None:
    click.echo(json.dumps(jsonable(result), indent=2))


def say(text: str, *, err: bool = False) -> None:
    click.echo(printable(text), err=err)


def printable(text: str) -> str:
    """With control characters written as escapes, so that the text cannot control the terminal."""
    return text if text.isprintable() else "\n".join(map(one_line, text.split("\n")))


def bold(text: str, colour: str | None = None) -> str:
    return click.style(printable(text), fg=colour, bold=True)


def dim(text: str) -> str:
    return click.style(printable(text), dim=True)


def labelled(label: str, text: str, colour: str | None = None) -> str:
    return f"{bold(label, colour)}: {printable(text)}"


def table(rows: Iterable[Sequence[str]]) -> list[str]:
    """With the first column in bold."""
    return aligned([bold(first), *map(printable, others)] for first, *others in rows)


def json_text(value: object) -> str:
    return json.dumps(jsonable(value), ensure_ascii=False)
