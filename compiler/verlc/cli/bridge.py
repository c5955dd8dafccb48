"""`verlc bridge doctor`: whether a bundle is whole, and what its cluster still needs."""

from __future__ import annotations

import shlex
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from verlc.cli.output import json_option, print_json
from verlc.cli.text import counted, say

if TYPE_CHECKING:
    from verlc.tools.handoff.doctor import BundleCheck


@click.group("bridge")
def command() -> None:
    """Check a bundle that export-verl wrote."""


@command.command("doctor")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("words", metavar="[-- WORD...]", nargs=-1)
@json_option
def doctor(folder: Path, words: tuple[str, ...], as_json: bool) -> None:
    """Check a bundle's files and script, and list what the cluster still needs. None of its code is run.

    WORD... are overrides that you mean to give run.sh.
    """
    from verlc.tools.handoff.doctor import check_bundle

    report_check(check_bundle(folder, words), as_json)


def report_check(check: BundleCheck, as_json: bool) -> NoReturn:
    if as_json:
        print_json(check)
    else:
        _print_check(check)
    sys.exit(int(not check.launchable))


def _print_check(check: BundleCheck) -> None:
    from verlc.tools.handoff.listing import EXPORT_AGAIN
    from verlc.tools.translate.outputs import SCRIPT

    for heading, items in (("Does not carry over", check.not_carried), ("Left for the cluster", check.remaining)):
        if items:
            lines = (textwrap.fill(item, 116, initial_indent="  - ", subsequent_indent="    ") for item in items)
            say("\n".join([heading, *lines, ""]))
    for problem in check.problems:
        say(f"error: {problem}")
    if check.problems:
        say(f"help: {EXPORT_AGAIN}; overrides go after `bash {SCRIPT}`, and not into it")
    for found in check.diagnostics:
        say(f"{found.severity}[{found.code}]: {found.message}" + (f" (help: {found.help})" if found.help else ""))
    if check.launchable:
        launch = shlex.join(["bash", str(Path(check.path, SCRIPT))])
        say(f"launchable on {check.profile}, with {counted(check.files, 'file')} verified: {launch}")
    else:
        say(f"not launchable on {check.profile}")
