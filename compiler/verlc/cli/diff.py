"""`verlc diff`: two jobs compared by what they mean."""

from __future__ import annotations

import json
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from verlc.cli.options import JobOptions, job_command
from verlc.cli.output import json_option, print_json
from verlc.cli.text import counted, printable, say
from verlc.core.results import jsonable
from verlc.core.tables import aligned

if TYPE_CHECKING:
    from verlc.tools.diff import JobDifference

_LONGEST_KEY, _LONGEST_VALUE = 40, 100


@job_command("diff")
@click.argument("a")
@click.argument("b")
@click.option("--profile-a", metavar="ID", help="A's release, in place of --profile.")
@click.option("--profile-b", metavar="ID", help="B's release, in place of --profile.")
@click.option("--strict", is_flag=True, help="Exit with 1 if the two learn differently.")
@json_option
def command(
    a: str, b: str, profile_a: str | None, profile_b: str | None, strict: bool, as_json: bool, options: JobOptions
) -> None:
    """Compare two jobs by meaning, across systems and releases.

    A and B are launch scripts, upstream YAMLs or recipes. Words after `--` apply to B alone.
    """
    from verlc.tools.diff import compare
    from verlc.tools.importing.normalised import read_normalised

    first = replace(options, profile=profile_a or options.profile, words=())
    second = replace(options, profile=profile_b or options.profile)
    result = compare(read_normalised(a, first.words, first.load), read_normalised(b, second.words, second.load))
    if as_json:
        print_json(result)
    else:
        say(f"A: {result.a.file} ({result.a.profile})\nB: {result.b.file} ({result.b.profile})")
        _print_group("What is learned", result.learned)
        _print_group("Validation, logs and checkpoints", result.surroundings)
        _print_group("Placement", result.placement)
        click.echo()
        for note in result.notes:
            say(f"note: {note}", dim=True)
        say(f"{counted(len(result.learned), 'difference')} in what is learned")
    sys.exit(int(strict and not result.learns_alike))


def _print_group(heading: str, differences: list[JobDifference]) -> None:
    if not differences:
        return
    click.secho(f"\n{heading}", bold=True)
    rows = [(printable(each.key), printable(f"{_text(each.a)} -> {_text(each.b)}")) for each in differences]
    # A long upstream key would push every value to the right, so it is not aligned.
    short = iter(aligned((row for row in rows if len(row[0]) <= _LONGEST_KEY), indent="  "))
    for each, row in zip(differences, rows, strict=True):
        line = next(short) if len(row[0]) <= _LONGEST_KEY else f"  {'  '.join(row)}"
        keys = ", ".join(dict.fromkeys(key for key in (*each.a_keys[:1], *each.b_keys[:1]) if key != each.key))
        click.echo(line + (click.style(printable(f"  ({keys})"), dim=True) if keys else ""))
        if each.reason:
            say(f"    {each.reason}")


def _text(value: Any) -> str:
    if value is None:
        return "none"
    text = json.dumps(jsonable(value), ensure_ascii=False)
    half = _LONGEST_VALUE // 2
    return text if len(text) <= _LONGEST_VALUE else f"{text[:half]}...{text[-half:]}"
