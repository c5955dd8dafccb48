"""`verlc diff`: two jobs compared by what they mean."""

from __future__ import annotations

import json
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from verlc.cli.options import JobOptions, job_command
from verlc.cli.output import json_option, jsonable, print_json
from verlc.cli.sides import read_side
from verlc.cli.text import counted, printable, say

if TYPE_CHECKING:
    from verlc.lint.job import Job
    from verlc.tools.diff import Difference, Side

_HEADINGS = {"learned": "What is learned", "surroundings": "Validation, logs and checkpoints", "placement": "Placement"}
_LONGEST_VALUE = 100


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
    from verlc.tools.migrate.rules import changes_of_meaning

    read = (
        read_side(a, replace(options, profile=profile_a or options.profile, words=())),
        read_side(b, replace(options, profile=profile_b or options.profile)),
    )
    left, right = sides = [_completed(side, job) if job else side for side, job in read]
    result = compare(left, right, changes_of_meaning(left.config, right.config) if left.config and right.config else {})
    groups: dict[str, list[Difference]] = {name: getattr(result, name) for name in _HEADINGS}
    if as_json:
        named = {name: {"file": side.name, "profile": side.profile_id} for name, side in zip("ab", sides, strict=True)}
        listed = {name: list(map(_difference_json, found)) for name, found in groups.items()}
        print_json({**named, "learns_alike": not result.learned, **listed, "notes": result.notes})
    else:
        for name, side in zip("AB", sides, strict=True):
            say(f"{name}: {side.name} ({side.profile_id})")
        for name, found in groups.items():
            _print_group(_HEADINGS[name], found)
        click.echo()
        for note in result.notes:
            say(f"note: {note}", dim=True)
        say(f"{counted(len(result.learned), 'difference')} in what is learned")
    sys.exit(int(strict and bool(result.learned)))


def _completed(side: Side, job: Job) -> Side:
    from verlc.tools.plan.cuts import cuts_in_the_maths
    from verlc.upstream.detect.fork_code import fork_code

    target = job.only_target()
    return replace(side, cuts=cuts_in_the_maths(job), code=fork_code(target.choice) if target and target.choice else {})


def _difference_json(found: Difference) -> dict[str, Any]:
    keys = {"a_keys": found.upstream[0], "b_keys": found.upstream[1]}
    return {"key": found.key, "a": found.a, "b": found.b, **keys, "reason": found.reason}


def _print_group(heading: str, differences: list[Difference]) -> None:
    if not differences:
        return
    click.secho(f"\n{heading}", bold=True)
    width = min(40, max(len(found.key) for found in differences))
    for found in differences:
        keys = ", ".join(dict.fromkeys(key for each in found.upstream for key in each[:1] if key != found.key))
        change = printable(f"  {found.key:<{width}}  {_text(found.a)} -> {_text(found.b)}")
        click.echo(change + click.style(printable(f"  ({keys})"), dim=True) * bool(keys))
        if found.reason:
            say(f"    {found.reason}")


def _text(value: Any) -> str:
    if value is None:
        return "none"
    text = json.dumps(jsonable(value), ensure_ascii=False)
    half = _LONGEST_VALUE // 2
    return text if len(text) <= _LONGEST_VALUE else f"{text[:half]}...{text[-half:]}"
