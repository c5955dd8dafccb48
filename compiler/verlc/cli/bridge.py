"""`verlc bridge doctor`: whether a bundle is whole, and what its cluster still needs."""

import shlex
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import click

from verlc.cli.options import PATH, Verb
from verlc.cli.output import printable, show_page
from verlc.cli.render import short_text
from verlc.core.text import counted


@click.group("bridge")
def command() -> None:
    """Check a bundle that export-verl wrote."""


@command.command(cls=Verb)
@click.argument("folder", metavar="DIR", type=PATH)
@click.argument("words", metavar="[-- WORD...]", nargs=-1)
def doctor(folder: Path, words: tuple[str, ...]) -> None:
    """Check a bundle's files and script, and list what the cluster still needs. None of its code is run.

    WORD... are overrides that you mean to give run.sh.
    """
    report_on_bundle(folder, words)


def report_on_bundle(folder: Path, words: tuple[str, ...] = ()) -> NoReturn:
    from verlc.tools.handoff.doctor import check_bundle
    from verlc.tools.handoff.listing import EXPORT_AGAIN
    from verlc.tools.translate.outputs import SCRIPT

    check = check_bundle(folder, words)

    def lines() -> Iterator[str]:
        for heading, items in (("Does not carry over", check.not_carried), ("Left for the cluster", check.remaining)):
            bullets = [textwrap.fill(item, 116, initial_indent="  - ", subsequent_indent="    ") for item in items]
            yield from [heading, *bullets, ""] if items else []
        yield from (f"error: {problem}" for problem in check.problems)
        if check.problems:
            yield f"help: {EXPORT_AGAIN}; overrides go after `bash {SCRIPT}`, and not into it"
        yield from map(short_text, check.diagnostics)
        if check.launchable:
            launch = shlex.join(["bash", str(Path(check.path, SCRIPT))])
            yield f"launchable on {check.profile}, with {counted(check.files, 'file')} verified: {launch}"
        else:
            yield f"not launchable on {check.profile}"

    show_page(check, map(printable, lines()))
    sys.exit(int(not check.launchable))
