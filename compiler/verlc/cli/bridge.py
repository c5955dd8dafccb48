"""`verlc bridge doctor`: whether a bundle is whole, and what its cluster still needs."""

from __future__ import annotations

import shlex
import sys
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verlc.cli.output import json_option, print_json
from verlc.cli.text import counted, say

if TYPE_CHECKING:
    from verlc.tools.handoff.doctor import Verdict


@click.group("bridge")
def command() -> None:
    """Check a bundle that export-verl wrote."""


@command.command("doctor")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("words", metavar="[-- WORD...]", nargs=-1)
@json_option
def doctor(folder: Path, words: tuple[str, ...], as_json: bool) -> None:
    """Recompute a bundle's checksums and job, lint its script, and list what remains. None of its code is run.

    WORD... are overrides that you mean to give run.sh.
    """
    from verlc.tools.handoff.doctor import examine

    verdict = examine(folder, words)
    if as_json:
        print_json(verdict_document(folder, verdict))
    else:
        print_verdict(folder, verdict)
    if not verdict.launchable:
        sys.exit(1)


def verdict_document(folder: Path, verdict: Verdict) -> dict[str, Any]:
    from verlc.cli.render import diagnostic_json

    diagnostics = [diagnostic_json(found) for found in verdict.diagnostics]
    return {"path": folder, "launchable": verdict.launchable, **asdict(verdict), "diagnostics": diagnostics}


def print_verdict(folder: Path, verdict: Verdict) -> None:
    from verlc.tools.handoff.listing import EXPORT_AGAIN
    from verlc.tools.translate.outputs import SCRIPT

    for heading, items in (("Does not carry over", verdict.not_carried), ("Left for the cluster", verdict.remaining)):
        if items:
            lines = (textwrap.fill(item, 116, initial_indent="  - ", subsequent_indent="    ") for item in items)
            say("\n".join([heading, *lines, ""]))
    for problem in verdict.problems:
        say(f"error: {problem}")
    if verdict.problems:
        say(f"help: {EXPORT_AGAIN}; overrides go after `bash {SCRIPT}`, and not into it")
    for found in verdict.diagnostics:
        say(str(found))
    if verdict.launchable:
        launch = shlex.join(["bash", str(folder / SCRIPT)])
        say(f"launchable on {verdict.profile}, with {counted(verdict.files, 'file')} verified: {launch}")
    else:
        say(f"not launchable on {verdict.profile}")
